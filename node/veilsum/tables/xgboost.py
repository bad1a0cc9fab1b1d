"""Trees in XGBoost's JSON format. Writing it does not need XGBoost."""

from itertools import accumulate, compress
from typing import Any

import msgspec
import numpy as np

from veilsum.errors import InputError
from veilsum.tables.trees import Trees
from veilsum_aggregator.jobs.scaling import MEANS, SPREADS
from veilsum_aggregator.jobs.trees import COLUMNS, GAINS, LEFTS, WEIGHTS

_LARGEST = float(np.finfo(np.float32).max)
_NO_PARENT = 2**31 - 1
_ALLOWED = str.maketrans("[]<", "()_")  # XGBoost takes no name with the first three


def as_xgboost(model: Trees) -> bytes:
    schema, outputs = model.schema, len(model.base)
    unit, base = (1.0, model.base) if schema.classes else (model.arrays[SPREADS][-1], model.arrays[MEANS][-1:])
    if not (1e-30 < unit < 1e30 and np.abs(base).max() < 1e30):
        raise InputError("The target is beyond XGBoost's single precision. Use `veilsum predict`, or another unit.")
    objective: dict[str, Any] = {"name": "reg:squarederror", "reg_loss_param": {"scale_pos_weight": "1"}}
    if schema.classes and not model.is_forest:
        multiple = {"name": "multi:softprob", "softmax_multiclass_param": {"num_class": str(outputs)}}
        objective = multiple if outputs > 1 else objective | {"name": "binary:logistic"}
    # Each output's first tree holds its base, since XGBoost's releases differ in how they keep that.
    trees, groups = list[dict[str, Any]](), list[int]()
    for tree, first in enumerate(model.firsts.tolist()):
        for output, values in enumerate(model.leaves[tree].T * model.share * unit, first):
            trees.append(_tree(model, tree, values + base[output] * (len(trees) < outputs)) | {"id": len(trees)})
            groups.append(output)
    names = [name.translate(_ALLOWED) for name in _features(model)]
    levels, is_softmax = (
        [[name for _, name in own] for own in model.levels if own],
        objective["name"] == "multi:softprob",
    )
    booster = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(0, len(trees) + 1, outputs)),
        "tree_info": groups,
        "trees": trees,
    }
    told = {"classes": schema.classes, "categories": dict(zip(names[len(schema.numbers) :], levels, strict=True))}
    learner = {
        "attributes": {key: msgspec.json.encode(value).decode() for key, value in told.items()},
        "feature_names": names,
        "feature_types": ["float"] * len(schema.numbers) + ["c"] * len(levels),
        "gradient_booster": {"name": "gbtree", "model": booster | _coding([[]] * len(schema.numbers) + levels)},
        "learner_model_param": {
            "base_score": "0.5" if objective["name"] == "binary:logistic" else "0",
            "boost_from_average": "0",
            "num_class": str(outputs * is_softmax),
            "num_feature": str(len(names)),
            "num_target": str(1 if is_softmax else outputs),
        },
        "objective": objective,
    }
    return msgspec.json.encode({"learner": learner, "version": [3, 1, 0]})


def _features(model: Trees) -> list[str]:
    """A column of text with no category is in no split."""
    return [*model.schema.numbers, *compress(model.schema.categories, model.levels)]


def _coding(levels: list[list[str]]) -> dict[str, Any]:
    """With it, XGBoost knows a data frame's categories by name, and not by their order there."""
    texts = [[name.encode() for name in own] for own in levels]
    coding = {
        "enc": [
            {
                "offsets": [0, *accumulate(map(len, own))] if own else [],
                "values": np.frombuffer(b"".join(own), np.int8).tolist(),
            }
            for own in texts
        ],
        "feature_segments": [0, *accumulate(map(len, texts))],
        "sorted_idx": [place for own in texts for place in sorted(range(len(own)), key=own.__getitem__)],
    }
    return {"cats": coding} if any(texts) else {}


def _tree(model: Trees, tree: int, values: Any) -> dict[str, Any]:
    columns, lefts, weights = model.arrays[COLUMNS][tree], model.arrays[LEFTS][tree], model.arrays[WEIGHTS][tree].copy()
    order, features = [0], _features(model)
    for node in order:
        order += [2 * node + 1, 2 * node + 2] * bool(node < len(columns) and columns[node] >= 0)
    places = {node: place for place, node in enumerate(order)}
    inner, values = [node for node in order if 2 * node + 1 in places], values.copy()
    for node in reversed(inner):
        sides = slice(2 * node + 1, 2 * node + 3)
        weights[node], values[node] = weights[sides].sum(), np.average(values[sides], weights=weights[sides] + 1e-9)

    conditions, indices, defaults, gains = (
        values[order].tolist(),
        [0] * len(order),
        [0] * len(order),
        [0.0] * len(order),
    )
    rights: dict[int, list[int]] = {}  # the categories that go right
    for node in inner:
        place, column = places[node], int(columns[node])
        missing, *goes_left = np.unpackbits(lefts[node].view(np.uint8), bitorder="little").tolist()
        indices[place], defaults[place] = features.index(model.names[column]), missing
        gains[place] = float(model.arrays[GAINS][tree, node])
        if column < len(model.cuts):
            conditions[place] = [-_LARGEST, *model.cuts[column].tolist(), _LARGEST][sum(goes_left)]
        else:  # a code past the last stands for no category, and keeps the list from being empty
            count = len(model.levels[column - len(model.cuts)])
            rights[place] = [code for code in range(count) if not goes_left[code]] or [count]
    return {
        "base_weights": values[order].tolist(),
        "categories": [code for own in rights.values() for code in own],
        "categories_nodes": list(rights),
        "categories_segments": [0, *accumulate(map(len, rights.values()))][:-1],
        "categories_sizes": list(map(len, rights.values())),
        "default_left": defaults,
        "left_children": [places.get(2 * node + 1, -1) for node in order],
        "loss_changes": gains,
        "parents": [places.get((node - 1) // 2, _NO_PARENT) for node in order],
        "right_children": [places.get(2 * node + 2, -1) for node in order],
        "split_conditions": conditions,
        "split_indices": indices,
        "split_type": [int(place in rights) for place in range(len(order))],
        "sum_hessian": weights[order].tolist(),
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(len(features)),
            "num_nodes": str(len(order)),
            "size_leaf_vector": "1",
        },
    }
