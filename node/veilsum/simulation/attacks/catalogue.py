"""The built-in attacks, by name."""

from functools import partial

from veilsum.simulation.attacks import lies, words
from veilsum.simulation.attacks.attack import HONEST, Attack
from veilsum.simulation.attacks.equivocation import EQUIVOCATE
from veilsum.simulation.attacks.slowness import SLOW
from veilsum_aggregator.model.messages import Topic

ATTACKS = {
    HONEST: Attack(),
    "offline": Attack(wrap=words.Absent, rewrite=lambda peer, view, actions: []),
    "slow": SLOW,
    "sign-flip": Attack(wrap=partial(words.Distorting, lambda values, part: -values)),
    "oversize": Attack(wrap=partial(words.Distorting, words.oversized)),
    "nan": Attack(wrap=partial(words.Distorting, words.not_a_number)),
    "scale": Attack(craft="untargeted.scale"),
    "noise": Attack(craft="untargeted.noise"),
    "ipm": Attack(craft="untargeted.ipm"),
    "alie": Attack(craft="untargeted.alie"),
    "min-max": Attack(craft="untargeted.min_max"),
    "min-sum": Attack(craft="untargeted.min_sum"),
    "fang": Attack(craft="untargeted.fang"),
    "steer": Attack(craft="untargeted.steer"),
    "adaptive": Attack(craft="adaptive.adaptive", relabels=True),
    "label-flip": Attack(craft="poisoning.label_flip", relabels=True),
    "class-flip": Attack(craft="poisoning.class_flip", relabels=True, aim="class"),
    "backdoor": Attack(craft="poisoning.backdoor", relabels=True, aim="trigger"),
    "backdoor-replace": Attack(craft="poisoning.backdoor_replace", relabels=True, aim="trigger"),
    "backdoor-distributed": Attack(craft="poisoning.backdoor_distributed", relabels=True, aim="trigger"),
    "backdoor-edge": Attack(craft="poisoning.backdoor_edge", relabels=True, aim="edge"),
    "stealth": Attack(craft="poisoning.stealth", relabels=True, aim="trigger"),
    "inflate": Attack(craft="greedy.inflate"),
    "free-ride": Attack(craft="greedy.free_ride"),
    "free-ride-noise": Attack(craft="greedy.free_ride_noise"),
    "replay": Attack(craft="greedy.replay"),
    "replay-padded": Attack(craft="greedy.replay_padded"),
    "replay-stale": Attack(craft="greedy.replay_stale"),
    "sybil": Attack(craft="greedy.sybil"),
    "withhold": Attack(by_validator=True, wrap=words.Absent, rewrite=lambda peer, view, actions: []),
    "equivocate": EQUIVOCATE,
    "lie": lies.lying(set(Topic) - {Topic.UPDATE}),
    **{f"lie-{step}": lies.lying(topics) for step, topics in lies.STEPS.items()},
}
