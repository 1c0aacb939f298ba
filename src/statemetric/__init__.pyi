from .buffers.buffer import Buffer as Buffer
from .buffers.overlap import overlap as overlap
from .comparison.main import compare as compare
from .encoders.encoder import Encoder as Encoder
from .encoders.encoder import load_encoder as load_encoder
from .encoders.layers import layer_encoder as layer_encoder
from .envs.wrappers import SuperfluousFeature as SuperfluousFeature
from .errors import InputError as InputError
from .errors import Notice as Notice
from .estimates.learning import learn_metric as learn_metric
from .integrations.wrappers import encode_observations as encode_observations
from .mdp.model import MDP as MDP
from .methods.training import train_encoder as train_encoder
from .metrics.metric import Metric as Metric
from .metrics.solve import bisimulation_metric as bisimulation_metric
from .progress import show_progress as show_progress
from .scores.learned import LearnedMetric as LearnedMetric
from .scores.scoring import score as score
from .sources import collect as collect
from .sources import load_buffer as load_buffer
from .sources import load_mdp as load_mdp
from .sources import load_metric as load_metric
from .sources import make_env as make_env

__version__: str
