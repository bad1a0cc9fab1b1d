"""From a TOML file and overrides to a charter, or to one message that says what is wrong."""

import difflib
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import get_args

import msgspec

from veilsum.charter.compression import require_workable_compression, spelled, written_out
from veilsum.charter.declarations import scalings_in
from veilsum.charter.methods import method_defaults, require_workable_method
from veilsum.charter.privacy import privacy_defaults, with_privacy
from veilsum.charter.queries import for_queries, require_no_query_keys
from veilsum.charter.refusals import require_workable_rule
from veilsum.charter.settings import KINDS, UNMEASURED, WIDE_ROOM, Charter
from veilsum.charter.table_jobs import as_table_job
from veilsum.charter.units import exact_wei
from veilsum.charter.vertical import for_vertical, require_no_vertical_keys
from veilsum.errors import InputError

MAX_FILE_BYTES = 64 * 1024
_MAX_WEI = 2**95  # half of what the contract's counters hold, which leaves room for cuts and top-ups
_FEW_MEMBERS = 3
_NO_BUDGET = "none"  # as dp.epsilon, it takes the other keys of its section with it
_BULYAN_POISONERS = 0.24  # it withstands just under a quarter
_LIST_KEYS = ("classes", "ignore", "columns", "numbers", "categories", "ranges")
_TRAINING_KEYS: tuple[str, ...] = (
    "algorithm",
    "server_lr",
    "momentum",
    "debias",
    "prox",
    "sam",
    "show_successor",
    "schedule",
    "warmup",
    "group",
    "staleness",
    "evaluate",
    "patience",
    "personal",
    "finetune",
    "retrainings",
    "model",
    "lr",
    "batch_size",
    "epochs",
    "sample",
    "room",
    "compression",
    "target",
    "poisoners",
    "veto",
)
_TRAINING_KEYS += (*_LIST_KEYS, *(key for key in KINDS if "." in key))


def read_settings(path: Path | None, *overrides: Mapping[str, object]) -> dict[str, object]:
    """The keys that were given, each checked by itself. Later ones win, and None stands for not given."""
    settings = _checked(_read_file(path), f"In {path}, ") if path else {}
    for given in overrides:
        settings |= _checked({key: value for key, value in given.items() if value is not None}, "")
    if settings.get("dp.epsilon") == _NO_BUDGET:
        return {key: value for key, value in settings.items() if not key.startswith("dp.")}
    return settings


def make_charter(settings: Mapping[str, object], members: int | None = None) -> Charter:
    """The one place that refuses combinations which cannot keep their promise. `members` counts the first ones."""
    # A file that names version 1 has always meant that version's default rule.
    older = {"rule": "agreement"} if settings.get("version") == 1 else {}
    charter = msgspec.convert(
        {**older, **method_defaults(settings), **privacy_defaults(settings), **settings, "version": Charter().version},
        Charter,
    )
    if charter.align:
        return _affordable(for_vertical(charter, settings, members))
    require_no_vertical_keys(charter)
    if charter.job == "query":
        return _affordable(for_queries(charter, settings, members))
    require_no_query_keys(settings)
    if charter.rule in UNMEASURED or charter.job != "train":
        if settings.get("pay") == "contribution":
            culprit = f"job={charter.job}" if charter.job != "train" else f"rule={charter.rule}"
            raise InputError(f"{culprit} does not measure contributions. Use pay=equal, or leave pay out.")
        charter = msgspec.structs.replace(charter, pay="equal")
    # Among three, no rule can drop an update, so a tight bound would only cost a large peer its weight.
    few = members is not None and members <= _FEW_MEMBERS and charter.admission == "vote"
    if "room" not in settings and (few or charter.rule in UNMEASURED):
        charter = msgspec.structs.replace(charter, room=WIDE_ROOM)
    if charter.job == "stats" and charter.column:
        if unused := [key for key in (*_TRAINING_KEYS, "group_by", "min_cell", "bins") if key in settings]:
            raise InputError(
                f"With column, job=stats trains nothing and gives one count and mean, so {unused[0]} has no meaning. "
                f"Leave it out, or use columns={charter.column} for all statistics."
            )
        if settings.get("rounds", 1) != 1:
            raise InputError(
                "job=stats takes one round, since two sums of the same data could be subtracted. Leave rounds out."
            )
        charter = msgspec.structs.replace(charter, rounds=1)
    elif charter.column and not charter.sums_rows:
        raise InputError("column belongs to job=stats. Add --set job=stats, or leave column out.")
    charter = as_table_job(charter, settings, _TRAINING_KEYS)
    if charter.seats == 2 and charter.privacy != "committee":
        raise InputError(
            "Two validators cannot hide an update from each other. Add a third, or accept that with privacy=committee."
        )
    if charter.task and "model" in settings:
        raise InputError("A task file brings its own model(). Leave out either the task or the model.")
    if charter.task and charter.target:
        raise InputError("A task file reads its own data, so target has no meaning. Leave out one of them.")
    if not (charter.target or charter.sums_rows) and (idle := [key for key in _LIST_KEYS if settings.get(key)]):
        raise InputError(f"{idle[0]} describes a table with a target. Add --set target=COLUMN, or leave it out.")
    scalings_in(charter.ranges)
    if charter.sample > 1 and (charter.sample < 3 or not charter.sample.is_integer()):
        raise InputError(f"sample={charter.sample:g} is neither a share up to 1 nor a whole number of 3 or more.")
    require_workable_method(charter, settings, members)
    charter = charter if charter.sums_rows else with_privacy(charter, settings, members)
    charter = _affordable(charter)
    if charter.rule == "bulyan" and "poisoners" not in settings:
        charter = msgspec.structs.replace(charter, poisoners=_BULYAN_POISONERS)
    require_workable_rule(charter, settings, members)
    require_workable_compression(charter)
    return msgspec.structs.replace(charter, compression=written_out(charter.compression))


def _affordable(charter: Charter) -> Charter:
    if not 0 < charter.stake_wei <= _MAX_WEI >> 16:
        raise InputError(f"stake_wei must be from 1 to {_MAX_WEI >> 16}, not {charter.stake_wei}.")
    if charter.reward_wei * (charter.rounds + 2) > _MAX_WEI:
        raise InputError(f"reward_wei for all rounds comes to more than {_MAX_WEI}. Lower reward_wei or rounds.")
    return charter


def _read_file(path: Path) -> dict[str, object]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES} bytes, so it is not a charter. Data go in --data.")
        if not data.strip():
            raise InputError(f"The charter {path} is empty. Put settings in it, or leave it out to get the defaults.")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the charter {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"The charter {path} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f'The charter {path} is not TOML: {error}. Write lines like rule = "none".') from error


def _checked(given: Mapping[str, object], where: str) -> dict[str, object]:
    settings: dict[str, object] = {}
    for spelling, value in _flattened(given):
        key = spelling.strip().lower().replace("-", "_")
        if key not in KINDS:
            raise InputError(f"{where}{spelling[:80]!r} is not a charter key. {_remedy(key, value)}")
        if key in settings:
            raise InputError(f"{where}{key} is given twice. Keep one.")
        if (key, _tidied(key, value)) == ("dp.epsilon", _NO_BUDGET):
            settings[key] = _NO_BUDGET
            continue
        try:
            settings[key] = msgspec.convert(_tidied(key, value), KINDS[key], strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            wanted = get_args(KINDS[key])[1].description
            raise InputError(f"{where}{key} must be {wanted}, not {repr(value)[:80]}.") from error
    return settings


def _flattened(given: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """TOML reads dp.epsilon as the key epsilon of a table."""
    for key, value in given.items():
        if (section := key.strip().lower()) in ("dp", "crfl") and isinstance(value, dict):
            yield from ((f"{section}.{name}", inner) for name, inner in value.items())
        else:
            yield key, value


def _tidied(key: str, value: object) -> object:
    if key in ("column", "amount", "target", "holdout", "align"):
        return str(value).strip() if isinstance(value, str | int) else value
    if key in (*_LIST_KEYS, "personal", "levels", "class_weights", "group_by"):
        names = value.split(",") if isinstance(value, str) else value
        if not isinstance(names, list | tuple) or not all(isinstance(name, str | int | float) for name in names):
            return None
        return [str(name).strip() for name in names if str(name).strip()]
    if key.endswith("_wei"):
        return exact_wei(value)
    if isinstance(value, bool):
        return value if get_args(KINDS[key])[0] is bool else None  # or true would pass for 1
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if text.startswith(".") and get_args(KINDS[key])[0] is float:
        return f"0{text}"
    if key == "compression":
        return spelled(text)
    if key in ("algorithm", "job"):
        return re.sub("[-_ ]", "", text)
    return text.replace("_", "-") if key in ("rule", "sketch") else text


def _remedy(key: str, value: object) -> str:
    if isinstance(value, dict):
        return "A charter has no [sections] but [dp] and [crfl]: put its keys at the top."
    if key in ("peers", "validators", "data", "split", "seed", "chain", "attack", "out"):
        return f"Use the option --{key}."
    if close := difflib.get_close_matches(key[:80], KINDS, 1):
        return f"Did you mean {close[0]}?"
    return f"The keys are {', '.join(KINDS)}."
