site_name: statemetric
site_description: Measure and learn state representations for reinforcement learning.
use_directory_urls: false  # so that the site opens from a folder

nav:
  - Home: index.md
  - Tutorial:
      - Install: install.md
      - From pixels to an agent: tutorial.md
      - The bisimulation notebook: examples/bisimulation.ipynb
  - How to:
      - Set up an environment: environments.md
      - Load your data: data.md
      - Train an encoder: train.md
      - Compare representations: compare.md
      - Compare on several environments: suite.md
      - Choose an encoder from a dataset: demonstrations.md
      - Score a representation: score-latents.md
      - Inspect checkpoints and layers: inspect.md
      - See what an encoder sees: maps.md
      - Ignore distractors: noise.md
      - Find out whether memory is missing: partial-observability.md
      - Train an encoder with memory: memory.md
      - Compute an exact metric: metrics.md
      - Compare two MDPs: two-mdps.md
      - Bound distances in a large MDP: pairs.md
      - Estimate a metric from a buffer: buffer-only.md
      - Connect your agent: your-agent.md
      - Write a method, network or loss: own.md
      - Watch a run: watch.md
      - Export an encoder: export.md
      - Run on a cluster: cluster.md
      - Reproduce a result: reproduce.md
  - Results:
      - The default encoder: default.md
      - Atari and DeepMind Control: pixels.md
      - Control from pixels: control.md
      - Leaderboard: leaderboard.md
      - Which score predicts learning: predictors.md
      - Auxiliary losses: auxiliary.md
      - The built-in agents: agents.md
      - Coverage of the intervals: coverage.md
      - Accuracy of the learned metric: learned-metric.md
      - Encoders with memory: memory-results.md
      - The test for missing memory: memory-test.md
      - Policy transfer: policy-transfer.md
      - Speed: benchmarks.md
      - Albers et al. 2021: albers.md
      - Michlo et al. 2022: michlo.md
  - Reference:
      - Methods and settings: encoders.md
      - Scores: scores.md
      - Ranking and agents: ranking.md
      - Commands: commands.md
      - API: api.md
      - Files: files.md
      - Limits: limits.md
      - Architecture: architecture.md
      - Changelog: CHANGELOG.md

exclude_docs: |
  /*.py
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # Pygments highlights at build time
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true

hooks: [docs/hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            heading_level: 3
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
