"""From whatever the user names to an MDP, an environment or a buffer."""

from statemetric.sources.buffers import load_buffer as load_buffer
from statemetric.sources.buffers import load_observations as load_observations
from statemetric.sources.environments import collect as collect
from statemetric.sources.environments import episode_limit as episode_limit
from statemetric.sources.environments import make_env as make_env
from statemetric.sources.mdps import load_mdp as load_mdp
from statemetric.sources.mdps import load_metric as load_metric
