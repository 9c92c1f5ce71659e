"""The agent when none is named: the sharpest proved set for a task, guarding a heuristic.

for an MDP:
    agent ← OPERA given an estimation function, and otherwise GOLF      _certified
    guide ← GOLF with a heuristic radius, or one for vector states      choose_guide
for a bandit:
    agent ← LinUCB or KernelUCB, as declared                            _bandit
    guide ← AutoBandit, or its rule on LinUCB's own fits
play the guide while its regret is within the allowance                 EpisodicGuard, BanditGuard
with a kernel class on vector states, also buy surveys                  SurveyGuard

Where nothing is declared that a proof could rest on, the guide plays alone.
"""

import math
from abc import ABCMeta
from functools import singledispatch
from typing import Any, Unpack, overload

from optirl.agents.bandits.base import BanditAgent
from optirl.agents.bandits.class_ucb import ClassUCB
from optirl.agents.bandits.guard import BanditGuard
from optirl.agents.bandits.kernel_ucb import KernelUCB
from optirl.agents.bandits.linucb import LinUCB
from optirl.agents.bandits.ucb import UCBAgent
from optirl.agents.base import Agent, EpisodicAgent, RunContext
from optirl.agents.golf import GOLF
from optirl.agents.guard import EpisodicGuard, checked_proof_budget
from optirl.agents.opera import OPERA
from optirl.agents.optimistic import OptimisticAgent
from optirl.agents.settings import AutoBanditSettings, AutoSettings, Constraints
from optirl.classes.base import FunctionClass
from optirl.classes.kernel import KernelClass
from optirl.classes.linear import TabularClass
from optirl.classes.resolve import AnyClass
from optirl.confidence.bandit.generalized import GeneralizedBall
from optirl.confidence.base import ConfidenceSet, EstimationFunction
from optirl.confidence.golf.choice import choose_set
from optirl.confidence.golf.constrained import ConstrainedChainSet
from optirl.confidence.golf.fitted import FitBonusSet
from optirl.confidence.golf.linear import ChainSet
from optirl.confidence.golf.vector_states import SampledChainSet
from optirl.confidence.opera.parametric_model import ParametricModel
from optirl.heuristics.auto_bandit import AutoBandit
from optirl.heuristics.kernel_iteration import KernelValueIteration
from optirl.heuristics.net_ucb import NetUCB
from optirl.heuristics.posterior_guard import PosteriorGuard, can_guide_itself
from optirl.heuristics.survey_guard import SurveyGuard, can_survey
from optirl.tasks.bandit import BanditTask
from optirl.tasks.task import Task
from optirl_solvers.backends.registry import resolve_backend
from optirl_solvers.common import InputError, checks

GUIDE_BATCH_GROWTH = 0.5
BANDIT_GUIDE_SCALE = 0.7  # Over √d, it leaves about the radius of one mean.
LOCAL_SEARCH_OPTIONS = ("beta", "refresh", "max_steps")
PROOF_BUDGET = 0.007
NO_BANDIT_BUDGET = (
    "proof_budget is for episodic tasks. On a bandit, a smaller patience gives a tighter bound."
)

AutoEpisodicAgent = EpisodicGuard | OptimisticAgent | NetUCB
AutoBanditAgent = BanditGuard | AutoBandit | ClassUCB


def _drop_delta(settings: dict[str, Any]) -> None:
    """Accept a `delta` where nothing is proved, as one may be meant for a whole study."""
    checks.failure_probability(settings.pop("delta", 0.05))


def _certified(
    task: Task,
    function_class: AnyClass | None,
    estimation: EstimationFunction | None,
    **settings: Any,
) -> OptimisticAgent:
    if estimation is not None:
        return checks.construct("auto", OPERA, task, estimation, **settings)
    if function_class is None and task.n_states is not None:
        pairs = task.n_states * task.n_actions
        fewer = task.features is not None and task.features.shape[2] < pairs
        weighed = fewer or settings.get("constraints") is not None
        settings.setdefault("loss", "squared" if weighed else _tabular_loss(settings))
    return checks.construct("auto", GOLF, task, function_class, **settings)


def _tabular_loss(settings: dict[str, Any]) -> str:
    backend = resolve_backend(settings.get("backend", "native"))
    solvable = getattr(backend, "exponential_cones", True)  # A backend need not say.
    return "likelihood" if solvable else "squared"


def _every_table(task: Task, loss: str) -> TabularClass | None:
    """Return the class that assumes nothing. Under the squared loss, None would use features."""
    if loss == "likelihood" or task.features is None:
        return None
    largest = max(map(abs, task.summed_rewards)) or 1.0
    n_states, n_actions = task.mask.shape
    return TabularClass(n_states, n_actions, largest * math.sqrt(n_states * n_actions))


def _heuristic_golf(
    task: Task, linear: AnyClass | None = None, constraints: Constraints | None = None
) -> GOLF:
    return GOLF(
        task,
        linear,
        loss="likelihood" if linear is None and constraints is None else "squared",
        radius="heuristic",
        constraints=constraints,
        batch_growth=GUIDE_BATCH_GROWTH,
    )


def _class_guide(
    task: Task, function_class: AnyClass | None, settings: dict[str, Any]
) -> GOLF | None:
    """Return the guide of a class that may stay out of the proof, with options from `settings`."""
    choice = choose_set(function_class, task)
    if not choice.fitted:
        if function_class is None or settings.get("loss") != "likelihood":
            return None
        radius = "heuristic" if choice.any_radius else "sharp"
        return GOLF(task, function_class, radius=radius, batch_growth=GUIDE_BATCH_GROWTH)
    options = {name: settings.pop(name) for name in LOCAL_SEARCH_OPTIONS if name in settings}
    options["radius"] = "heuristic" if options.get("beta") is None else "sharp"
    return checks.construct(
        "auto", GOLF, task, function_class, batch_growth=GUIDE_BATCH_GROWTH, **options
    )


def _only_guides(task: Task, function_class: AnyClass | None, settings: dict[str, Any]) -> bool:
    """Say whether the class stays out of the proof: the user may ask for its own set."""
    if settings.get("constraints") is not None:
        return False
    return settings.get("loss") != "squared" or choose_set(function_class, task).kind is FitBonusSet


@singledispatch
def choose_guide(confidence_set: ConfidenceSet, task: Task, seed: int) -> EpisodicAgent:
    """Return `auto`'s guide for a certified agent with this set. The default ignores the class.

    Give a type of set its own guide with ``@choose_guide.register``.
    """
    return NetUCB(task, seed=seed) if task.n_states is None else _heuristic_golf(task)


@choose_guide.register
def _linear_guide(confidence_set: ChainSet, task: Task, seed: int) -> GOLF:
    return _heuristic_golf(task, confidence_set.function_class)


@choose_guide.register
def _constrained_guide(confidence_set: ConstrainedChainSet, task: Task, seed: int) -> GOLF:
    return _heuristic_golf(task, confidence_set.function_class, confidence_set.constraints)


@choose_guide.register
def _kernel_guide(confidence_set: SampledChainSet, task: Task, seed: int) -> EpisodicAgent:
    functions = confidence_set.function_class
    if isinstance(functions, KernelClass):
        return KernelValueIteration(task, functions)
    return NetUCB(task, seed=seed)


def _class_bandit(function_class: AnyClass, patience: float, **settings: Any) -> AutoBanditAgent:
    agent = checks.construct("auto", ClassUCB, function_class, **settings)
    if not isinstance(agent.ball, GeneralizedBall):
        return agent  # No generic guide can use what such a class knows.
    scale = BANDIT_GUIDE_SCALE / math.sqrt(agent.ball.cube.dim)
    guide = ClassUCB(
        agent.function_class,
        noise=agent.noise,
        radius_scale=scale,
        seed=agent.seed,
        ties=agent.ties,
    )
    return BanditGuard(agent, guide, patience)


def _bandit(
    task: BanditTask, function_class: AnyClass | None, patience: float, **settings: Any
) -> AutoBanditAgent:
    told = {"noise": task.noise, "norm_bound": task.norm_bound}
    if function_class is not None:
        return _class_bandit(function_class, patience, **{"noise": task.noise} | settings)
    kernel = settings.pop("kernel", task.kernel)
    model = settings.pop("model", task.model if kernel is task.kernel else "kernel")
    if model is None and not settings.keys() & {"norm_bound", "constraints"}:
        known: dict[str, Any] = {} if kernel is None else told | {"kernel": kernel}
        name = "auto, with no declared class,"
        _drop_delta(settings)
        return checks.construct(
            name, AutoBandit, task.dim, **known | {"arms": task.arms} | settings
        )
    model = model or ("linear" if kernel is None else "kernel")
    agent: UCBAgent
    if checks.one_of("model", model, ("linear", "logistic", "kernel")) == "kernel":
        if task.arms:
            raise InputError("A declared kernel needs arms that are rows. Leave it out.")
        agent = checks.construct("auto", KernelUCB, kernel, **told | settings)
    else:
        link = {"confidence": "logistic"} if model == "logistic" else {}
        kernel = None
        own = told | link | {"arms": task.arms}
        agent = checks.construct("auto", LinUCB, task.dim, **own | settings)
        if can_guide_itself(agent):
            return PosteriorGuard(agent, patience)
    # Logistic means are not linear, so there the guide learns their shape.
    known = {"noise": agent.noise, "norm_bound": agent.norm_bound, "kernel": kernel}
    known = {} if agent.confidence == "logistic" else known
    guide = AutoBandit(task.dim, arms=task.arms, seed=agent.seed, ties=agent.ties, **known)
    return BanditGuard(agent, guide, patience)


@overload
def auto(
    task: Task,
    function_class: AnyClass | None = None,
    estimation: EstimationFunction | None = None,
    *,
    patience: float = 4.0,
    proof_budget: float | None = None,
    **settings: Unpack[AutoSettings],
) -> AutoEpisodicAgent: ...
@overload
def auto(
    task: BanditTask,
    function_class: FunctionClass | None = None,
    *,
    patience: float = 4.0,
    **settings: Unpack[AutoBanditSettings],
) -> AutoBanditAgent: ...
def auto(
    task: Task | BanditTask,
    function_class: AnyClass | None = None,
    estimation: EstimationFunction | None = None,
    *,
    patience: float = 4.0,
    proof_budget: float | None = None,
    **settings: Any,
) -> AutoEpisodicAgent | AutoBanditAgent:
    """Return an agent for an episodic task or a bandit that needs no tuning.

    It is certified, unless states are vectors and nothing is declared: then it is `NetUCB` alone.
    For a bandit it is `AutoBandit`, guarded and certified if the task declares its `model`.

    Parameters
    ----------
    task : Task or BanditTask
        What is declared of the problem.
    function_class, estimation : optional
        What is known of the problem, as for `GOLF` and `OPERA`. Without either, the task's
        features are used if they are fewer than its pairs or there are `constraints`, and
        otherwise the likelihood loss, if the backend has exponential cones. On finitely many
        states, a parametric or generalized linear class, a regressor or a class of your own only
        guides, so the certificate holds even if it is wrong. With ``loss="squared"`` or
        `constraints` the first two also certify, and give a tighter bound if they are right.
        Any other class certifies, unless ``loss="likelihood"`` makes it a mere guide too.
    patience : float
        See `Guarded`.
    proof_budget : float, optional
        From 0 to 1, by default 0.007: more gives a tighter bound at more regret. See `Guarded`.
        With a kernel class on vector states, it also sets the cost of surveys, which bound V*.
    **settings
        For the certified agent, such as `delta` or `backend`. With `epsilon` it plays alone, since
        only exploration shortens a certificate. For a bandit, `model`, `kernel` or `norm_bound`
        declares a class.

    Examples
    --------
    >>> env = optirl.riverswim()
    >>> result = optirl.run(env, optirl.auto(env.task), 1000)
    >>> result.certified and result.regret < 100
    True
    """
    if isinstance(task, BanditTask):
        if estimation is not None:
            raise InputError(
                "An estimation function is for episodic tasks, and this is a bandit. Declare what "
                "you know of it as function_class, model or kernel."
            )
        if proof_budget is not None:
            raise InputError(NO_BANDIT_BUDGET)
        return _bandit(task, function_class, patience, **settings)
    checks.instance("task", task, Task, "Pass the environment's .task.")
    if function_class is not None and estimation is not None:
        raise InputError(
            "auto takes a function_class or an estimation, not both: an estimation function has "
            "its own class. Leave one out."
        )
    budget = PROOF_BUDGET if proof_budget is None else checked_proof_budget(proof_budget)
    if task.n_states is None and function_class is None and estimation is None:
        _drop_delta(settings)
        return checks.construct("auto, with no function_class,", NetUCB, task, **settings)
    guide: EpisodicAgent | None = None
    if estimation is None:
        guide = _class_guide(task, function_class, settings)
    if guide is not None and _only_guides(task, function_class, settings):
        function_class = _every_table(task, settings.setdefault("loss", _tabular_loss(settings)))
    agent = _certified(task, function_class, estimation, **settings)
    # A parametric model's plans are already only as optimistic as a guide's.
    if agent.epsilon is not None or isinstance(estimation, ParametricModel):
        return agent
    guide = guide or choose_guide(agent.confidence_set, task, settings.get("seed", 0))
    if isinstance(guide, KernelValueIteration) and budget and can_survey(task):
        return SurveyGuard(agent, guide, patience, budget)
    return EpisodicGuard(agent, guide, patience, budget)


def auto_for_run(context: RunContext, /, **settings: Any) -> Agent:
    """Build the agent named "auto", as `Agent.for_run` builds the others."""
    task = context.task
    supplied: dict[str, Any] = {"function_class": context.function_class}
    if isinstance(task, BanditTask):
        supplied["seed"] = context.seed
    else:
        if context.estimation is not None:  # It has its own class.
            supplied = {"estimation": context.estimation}
        if settings.keys() & {"loss", "function_class", "estimation"}:
            supplied = {}  # The user has chosen the set.
        if task.n_states is None and (supplied | settings).get("estimation") is None:
            supplied["seed"] = context.seed
    return checks.construct("auto", auto, task, **supplied | settings)


class Guarded(metaclass=ABCMeta):  # noqa: B024  # Its guards are virtual subclasses.
    """Let any guide play, while a certified agent on the same data takes over when it must.

    The result is an agent like any other, and is certified whenever `agent` alone would be.

    Parameters
    ----------
    agent : an optimistic agent, such as GOLF, OPERA, LinUCB or KernelUCB
        The certified agent.
    guide : any agent for the same task
        The agent that plays while it keeps within its allowance.
    patience : float
        μ, which scales the regret that the guide may appear to run up.
    proof_budget : float
        For an episodic task, from 0 to 1. `agent` also plays to tighten the regret bound, while it
        loses no more than this share of the bound that the run would have had.

    Examples
    --------
    >>> env = optirl.riverswim()
    >>> agent = optirl.Guarded(optirl.GOLF(env.task, loss="likelihood"), optirl.PSRL(env.task))
    >>> optirl.run(env, agent, 100).certified
    True
    """

    def __init_subclass__(cls) -> None:
        raise InputError("Guarded only picks a guard, so a subclass has no effect. Derive a guide.")

    def __new__(
        cls, agent: Any, guide: Any, patience: float = 1.0, proof_budget: float = 0.0
    ) -> Any:
        if isinstance(agent, BanditAgent):
            if proof_budget:
                raise InputError(NO_BANDIT_BUDGET)
            return BanditGuard(agent, guide, patience)
        return EpisodicGuard(agent, guide, patience, proof_budget)


Guarded.register(BanditGuard)
Guarded.register(EpisodicGuard)
