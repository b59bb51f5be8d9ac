"""The WDIG paper's Table 3, with the distance to the target domain beside it."""

from collections.abc import Sequence
from itertools import cycle, islice, permutations
from pathlib import Path

from PIL.Image import Image

from freq_translation.config import Config
from freq_translation.evaluate import Evaluator
from freq_translation.train import train
from freq_translation.translate import StarGAN
from freqkit.config import CompareOptions
from freqkit.evaluation import Variant, resolve_evaluation_config
from freqkit.images import to_image
from freqkit.nn import apply_frequency_variant
from freqkit.training import InputColumns, VariantEvaluator, VariantResult, compare_variants

ROW_COUNT = 8


def compare(config: Config, comparison: CompareOptions, overwrite: bool = False) -> Path | None:
    """Train the variants under `config.out`. Return the report's path, or None until all are finished."""
    return compare_variants(
        config, comparison, apply_frequency_variant, train, TranslationVariantEvaluator(config), overwrite
    )


class TranslationVariantEvaluator(VariantEvaluator[Config]):
    command = "freq-translation compare"
    title = "Translation: does the frequency loss help?"

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.evaluator = Evaluator(resolve_evaluation_config(config), self.device)
        self._input_columns: InputColumns = {}

    def get_input_columns(self) -> InputColumns:
        return self._input_columns

    def evaluate_model(self, model_directory: Path) -> VariantResult:
        model = StarGAN.from_pretrained(model_directory, device=self.device, precision=self.config.precision)
        result, domains = self.evaluator.score_model(model, include_pairs=False), self.evaluator.load_domains(model)

        def get_cell(domain: str, row: int) -> tuple[str, Image]:
            images = domains[domain].held_out.images
            return domain, to_image(images[row * len(images) // ROW_COUNT])

        pairs = list(enumerate(islice(cycle(permutations(domains, 2)), ROW_COUNT)))
        sources, references = ([get_cell(pair[column], row) for row, pair in pairs] for column in (0, 1))
        self._input_columns = {"Source": sources, "Reference": references}
        outputs = [
            model.translate(source, domain, reference=reference, masks="none")
            for (_, source), (domain, reference) in zip(sources, references, strict=True)
        ]
        return VariantResult(result, outputs)

    def get_notes(self, variants: Sequence[Variant]) -> list[str]:
        return [
            "A model that changes nothing wins every score against the source. A loss helps only if the distance to "
            "the target domain does not grow by as much."
        ]
