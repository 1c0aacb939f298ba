"""Every way to make an encoder. A new method is one small file and one entry here."""

from statemetric.buffers.sampling import single_rows
from statemetric.learn.methods.base import Method
from statemetric.learn.methods.bisim_triplet import BISIM_TRIPLET
from statemetric.learn.methods.dbc import DBC
from statemetric.learn.methods.mico import MICO
from statemetric.learn.methods.self_predictive import SELF_PREDICTIVE
from statemetric.learn.methods.triplet import ADA_TVAE, BETA_TVAE
from statemetric.learn.methods.vae import ADA_GVAE, BETA_VAE
from statemetric.learn.methods.value import DQN, DQN_BISIM, LEARNED_BISIM


def _untrained(name: str, summary: str, **defaults: object) -> Method:
    return Method(name, summary, lambda buffer, _: single_rows(buffer), None, defaults, False)


RAW = _untrained("raw", "the observation itself", network="identity", standardise=False)
RANDOM = _untrained("random", "an untrained network")

METHODS = {
    method.name: method
    for method in (
        *(RAW, RANDOM, BETA_VAE, ADA_GVAE, BETA_TVAE, ADA_TVAE, DQN, DQN_BISIM),
        *(MICO, DBC, SELF_PREDICTIVE, LEARNED_BISIM, BISIM_TRIPLET),
    )
}
