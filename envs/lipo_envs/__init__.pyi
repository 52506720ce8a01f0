from .adapters.to_pettingzoo import ParallelGame as ParallelGame
from .core.batched_env import NO_OUTCOME as NO_OUTCOME
from .core.batched_env import BatchedEnv as BatchedEnv
from .core.errors import EnvError as EnvError
from .core.errors import InputError as InputError
from .registry import NAMES as NAMES
from .registry import make as make
from .registry import make_batched as make_batched
