"""Every way to make an encoder. A new method is one small file and one entry here."""

from statemetric.buffers.sampling import single_rows
from statemetric.methods.base import Method
from statemetric.methods.bisim_triplet import BISIM_TRIPLET
from statemetric.methods.dbc import DBC
from statemetric.methods.mico import MICO
from statemetric.methods.self_predictive import SELF_PREDICTIVE
from statemetric.methods.triplet import ADA_TVAE, BETA_TVAE
from statemetric.methods.vae import ADA_GVAE, BETA_VAE
from statemetric.methods.value import DQN, DQN_BISIM, LEARNED_BISIM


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
