"""The table and the numbers of the chapter on pretrained models."""

import pandas as pd

from coldpac_utils.experiments.certified import shown_rows
from coldpac_utils.experiments.pretrained import protocol
from coldpac_utils.plots.pretrained import STUDIES, title_of
from coldpac_utils.runs import Results


def reductions(results: Results) -> list[str]:
    configs = {entry.unit.study: entry.unit.config for entry in results.entries}
    return [
        f"{STUDIES[study]} with {config['test_images']:,} test images"
        for study, config in configs.items()
        if "test_images" in config
    ]


def table(results: Results) -> pd.DataFrame:
    rows = shown_rows(results)
    return rows.set_axis(list(map(title_of, rows.itertuples())))


def numbers(stored: Results, from_scratch: Results) -> dict[str, float | str]:
    """What the text quotes."""
    rows = shown_rows(stored)
    images, many, text = rows.loc["cifar10", "head"], rows.loc["cifar100", "head"], rows.loc["sst2"]
    return {
        **{f"single_{study}": bound for study, bound in rows.single_bound[:, "head"].items()},
        **{f"test_{study}": count for study, count in rows.test_rows[:, "head"].items()},
        "pixels": protocol.ROUTES["cifar10"]["head"].backbone["pixels"],
        **{f"sst_{route}": bound for route, bound in text.bound.items()},
        "delta": protocol.DELTA,
        "cifar_kl": images.kl,
        "frozen": images.frozen_weights / 1e6,
        "head_weights": images.weights,
        "many_kl": many.kl,
        "many_error": many.single_test_error,
        "many_n": many.n,
        "scratch": shown_rows(from_scratch).single_bound["cifar10"].min(),
        "transfer": protocol.PUBLISHED["cifar10"]["Lotfi et al."],
        "prompts": protocol.PUBLISHED["cifar10"]["Akinwande et al."],
        "adapter_weights": text.weights["lora"] - text.weights["head"],
        "runaway_kl": text.kl["prompted_lora"],
        "length_bits": protocol.IMAGE_BITS["length"],
        "pixel_bits": protocol.IMAGE_BITS["pixels"],
        "word_bits": protocol.WORD_BITS + 1,
        "block_bits": protocol.SENTENCE_BITS["blocks"],
        "adapter_bits": sum(protocol.ADAPTER_BITS.values()),
    }
