"""The types that a file may name, and so have built. A released tag never changes its meaning.

A public agent needs no entry: its public name is its tag.
"""

import importlib
from typing import Any

from optirl.storage.state import Stateful
from optirl_solvers.common import InputError

TAGS = {
    "AsynchronousBanditTeam": "agents.teams.bandit:AsynchronousBanditTeam",
    "AsynchronousTeam": "agents.teams.episodic:AsynchronousTeam",
    "AutoBandit": "heuristics.auto_bandit:AutoBandit",
    "BanditGuard": "agents.bandits.guard:BanditGuard",
    "BanditTask": "tasks.bandit:BanditTask",
    "BellmanError": "confidence.opera.finite_losses:BellmanError",
    "BernsteinSet": "confidence.bonus.bernstein:BernsteinSet",
    "ChainSet": "confidence.golf.linear:ChainSet",
    "ClassUCB": "agents.bandits.class_ucb:ClassUCB",
    "Coding": "envs.spaces:Coding",
    "ControlTask": "tasks.control:ControlTask",
    "Design": "classes.base:Design",
    "EnumeratedSet": "confidence.opera.finite_set:EnumeratedSet",
    "EpisodicGuard": "agents.guard:EpisodicGuard",
    "EpsilonGreedy": "agents.baselines.dithering:EpsilonGreedy",
    "Expansion": "classes.kernel:Expansion",
    "FLSVI": "agents.baselines.value_iteration:FLSVI",
    "FeatureSet": "confidence.bonus.elliptical:FeatureSet",
    "FiniteClass": "classes.finite:FiniteClass",
    "Fit": "confidence.bonus.fitted:Fit",
    "FitBonusSet": "confidence.golf.fitted:FitBonusSet",
    "FittedSet": "confidence.bonus.fitted:FittedSet",
    "GOLF": "agents.golf:GOLF",
    "GeneralizedLinearClass": "classes.generalized:GeneralizedLinearClass",
    "GeneralizedSet": "confidence.golf.generalized:GeneralizedSet",
    "GolfEstimation": "agents.opera:GolfEstimation",
    "GreedyPolicy": "classes.base:GreedyPolicy",
    "GridPolicy": "tasks.control:GridPolicy",
    "GymPolicy": "envs.spaces:GymPolicy",
    "HypothesisClass": "classes.finite:HypothesisClass",
    "KernelClass": "classes.kernel:KernelClass",
    "KernelNet": "classes.kernel_net:KernelNet",
    "KernelUCB": "agents.bandits.kernel_ucb:KernelUCB",
    "KernelValueIteration": "heuristics.kernel_iteration:KernelValueIteration",
    "LSVIUCB": "agents.baselines.value_iteration:LSVIUCB",
    "LikelihoodSet": "confidence.golf.likelihood:LikelihoodSet",
    "LinUCB": "agents.bandits.linucb:LinUCB",
    "LinearClass": "classes.linear:LinearClass",
    "LinearGreedy": "agents.bandits.baselines:LinearGreedy",
    "LinearMixture": "confidence.opera.linear_mixture:LinearMixture",
    "LinearPolicy": "agents.baselines.pois:LinearPolicy",
    "LinearThompson": "agents.bandits.baselines:LinearThompson",
    "LipschitzClass": "classes.lipschitz:LipschitzClass",
    "LipschitzSet": "confidence.golf.lipschitz:LipschitzSet",
    "ListSet": "confidence.golf.finite:ListSet",
    "MaskedControlTask": "tasks.control:MaskedControlTask",
    "MaskedFeatures": "classes.resolve:MaskedFeatures",
    "MaskedKernelClass": "classes.resolve:MaskedKernelClass",
    "MaskedTask": "tasks.masked:MaskedTask",
    "MaxEntropy": "agents.max_entropy:MaxEntropy",
    "MixtureSet": "confidence.opera.linear_mixture:MixtureSet",
    "ModelSet": "confidence.opera.parametric_model:ModelSet",
    "Net": "classes.parametric:Net",
    "NetPolicy": "statistics.net:NetPolicy",
    "NetUCB": "heuristics.net_ucb:NetUCB",
    "NonFreshTeam": "agents.teams.episodic:NonFreshTeam",
    "OLIVE": "agents.olive:OLIVE",
    "OLIVEGenerative": "agents.olive:OLIVEGenerative",
    "OLIVEMultiAgent": "agents.olive:OLIVEMultiAgent",
    "OPERA": "agents.opera:OPERA",
    "OneHotSet": "confidence.bonus.elliptical:OneHotSet",
    "OptimisticAgent": "agents.optimistic:OptimisticAgent",
    "OptimisticPolicy": "confidence.bonus.fitted:OptimisticPolicy",
    "POIS": "agents.baselines.pois:POIS",
    "PSRL": "agents.baselines.posterior_sampling:PSRL",
    "ParametricClass": "classes.parametric:ParametricClass",
    "ParametricModel": "confidence.opera.parametric_model:ParametricModel",
    "ParametricSet": "confidence.golf.parametric:ParametricSet",
    "Plan": "confidence.base:Plan",
    "PosteriorGuard": "heuristics.posterior_guard:PosteriorGuard",
    "PosteriorMeans": "heuristics.kernel_iteration:PosteriorMeans",
    "PosteriorPolicy": "heuristics.kernel_iteration:PosteriorPolicy",
    "ProductClass": "classes.finite:ProductClass",
    "ProductSet": "confidence.golf.finite:ProductSet",
    "Queries": "tasks.transitions:Queries",
    "RadialFeatures": "envs.builtin.model_families:RadialFeatures",
    "RadialRewards": "envs.builtin.model_families:RadialRewards",
    "RegressorClass": "classes.parametric:RegressorClass",
    "Regulator": "confidence.opera.regulator:Regulator",
    "RegulatorSet": "confidence.opera.regulator:RegulatorSet",
    "RegulatorSystem": "tasks.control:RegulatorSystem",
    "SampledChainSet": "confidence.golf.vector_states:SampledChainSet",
    "Span": "classes.kernel:Span",
    "StateFeatures": "classes.linear:StateFeatures",
    "Steps": "heuristics.net_steps:Steps",
    "Survey": "agents.survey:Survey",
    "SurveyGuard": "heuristics.survey_guard:SurveyGuard",
    "SurveyPolicy": "agents.survey:SurveyPolicy",
    "SynchronousBanditTeam": "agents.teams.bandit:SynchronousBanditTeam",
    "SynchronousTeam": "agents.teams.episodic:SynchronousTeam",
    "TSDE": "agents.baselines.posterior_sampling:TSDE",
    "TabularClass": "classes.linear:TabularClass",
    "StationaryPolicy": "tasks.policies:StationaryPolicy",
    "Task": "tasks.task:Task",
    "TiltedSet": "confidence.golf.local_search:TiltedSet",
    "Transitions": "tasks.transitions:Transitions",
    "UCBVI": "agents.baselines.value_iteration:UCBVI",
    "Uniform": "agents.baselines.dithering:Uniform",
    "Witness": "confidence.opera.finite_losses:Witness",
}
_BY_PLACE = {f"optirl.{place}": tag for tag, place in TAGS.items()}


def _public_agent(name: str) -> type | None:
    package = importlib.import_module("optirl")
    kind = getattr(package, name) if name in package.__all__ else None
    if isinstance(kind, type) and issubclass(kind, Stateful):
        return kind if kind.__module__.startswith("optirl.agents.") else None
    return None


def tag_of(kind: type) -> str | None:
    """Return the tag of a type, if it has one. A subclass does not inherit it."""
    if tag := _BY_PLACE.get(f"{kind.__module__}:{kind.__name__}"):
        return tag
    return kind.__name__ if _public_agent(kind.__name__) is kind else None


def type_of(tag: str) -> Any:
    """Import and return the type that a tag names."""
    if tag not in TAGS:
        if kind := _public_agent(tag):
            return kind
        raise InputError(
            f"It holds a {tag!r}, so it was written by another version of optirl. Upgrade optirl "
            "to open it."
        )
    module, _, name = TAGS[tag].partition(":")
    return getattr(importlib.import_module(f"optirl.{module}"), name)
