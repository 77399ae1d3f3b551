"""The JSON Schema of a certificate's file, in format version 1."""

from typing import Any

from coldpac_utils.records.arithmetic import GIBBS_BOUNDS, METHODS

MOST_GROUPS = 2_000  # `coldpac check` recomputes so many bounds in a few seconds.
Schema = dict[str, Any]


def _object(**fields: Schema) -> Schema:
    exactly = {"required": list(fields), "additionalProperties": False}
    return {"type": "object", "properties": fields, **exactly}


def _array(items: Schema) -> Schema:
    return {"type": "array", "items": items, "minItems": 0, "maxItems": MOST_GROUPS}


def _or_null(schema: Schema) -> Schema:
    return schema | {"type": [schema["type"], "null"]}


def _for_methods(methods: list[str], **fields: Schema) -> Schema:
    return {"if": {"properties": {"method": {"enum": methods}}}, "then": {"properties": fields}}


_TEXT, _FLAG, _NULL, _GIVEN = ({"type": t} for t in ("string", "boolean", "null", "object"))
_NUMBER = {"type": "number", "minimum": -1e300, "maximum": 1e300}
_NATS = _NUMBER | {"minimum": 0}
_POSITIVE = _NUMBER | {"exclusiveMinimum": 0}
_SHARE = _NATS | {"maximum": 1}
_COUNT = {"type": "integer", "minimum": 0, "maximum": 2**53}
_CHOICES = {"type": "integer", "minimum": 1}

SCHEMA = _object(
    format=_TEXT,
    format_version=_COUNT,
    bound=_NATS,
    answered=_SHARE,
    method={"enum": list(METHODS)},
    loss=_object(
        name=_TEXT,
        subject=_TEXT,
        scale=_POSITIVE,
        trivial=_NATS,
        binary=_FLAG,
        likelihood=_or_null(_TEXT),
        smoothing=_or_null(_POSITIVE),
        clip=_or_null(_POSITIVE),
    ),
    delta=_POSITIVE | {"exclusiveMaximum": 1},
    mc_delta=_SHARE,
    choices={"type": "object", "additionalProperties": _CHOICES, "maxProperties": 8},
    by={"enum": ["class", "label", None]},
    abstain_below=_or_null(_SHARE),
    groups=_array(
        _object(
            label={"type": ["string", "number", "boolean"]},
            n=_COUNT,
            empirical=_SHARE,
            answers=_COUNT,
            draws=_COUNT,
            bound=_NATS,
            answered=_SHARE,
        )
    )
    | {"minItems": 1},
    posterior=_or_null(
        _object(
            structure=_TEXT,
            lam=_POSITIVE,
            tempering=_TEXT,
            prior_var=_or_null(_POSITIVE),
            kl=_NATS,
            mean_kl=_NATS,
            sampled_curvature=_FLAG,
        )
    ),
    draw=_or_null(_object(log_ratio=_NUMBER, rounding=_NATS, scored=_COUNT | {"minimum": 1})),
    assumptions=_array(_TEXT),
    digests=_object(weights=_TEXT, data=_TEXT, checkpoints=_array(_TEXT)),
    posterior_file=_or_null(_TEXT),
    checksum=_TEXT,
) | {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "allOf": [
        _for_methods(["holdout"], posterior=_NULL, draw=_NULL),
        _for_methods(["single_draw"], posterior=_GIVEN, draw=_GIVEN, abstain_below=_NULL),
        _for_methods(list(GIBBS_BOUNDS), posterior=_GIVEN, draw=_NULL, abstain_below=_NULL),
    ],
}
