from . import figures as figures
from . import report as report
from .evaluation.cross_play import evaluate as evaluate
from .populations.partner_env import PartnerEnv as PartnerEnv
from .populations.population import Population as Population
from .rllib.algorithm import LIPO as LIPO
from .rllib.config import LIPOConfig as LIPOConfig
from .utils.validation_errors import InputError as InputError
