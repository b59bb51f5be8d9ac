"""Short names for Hub data sets."""

from dataclasses import dataclass, replace

from freqkit.data.options import Request


@dataclass(frozen=True)
class CatalogEntry:
    """A Hub id, and defaults for its options.

    `needs_held_out_subset` marks a data set with a single split, a subset of which is reserved for evaluation.
    """

    hub_id: str
    config: str | None = None
    label_column: str | None = None
    needs_held_out_subset: bool = False

    def apply_defaults(self, request: Request) -> Request:
        return replace(
            request, config=request.config or self.config, label_column=request.label_column or self.label_column
        )


CATALOG = {
    "coco": CatalogEntry("detection-datasets/coco"),
    "wikiart": CatalogEntry("huggan/wikiart", label_column="style", needs_held_out_subset=True),
    "celeba-hq": CatalogEntry("korexyz/celeba-hq-256x256"),
    "ffhq": CatalogEntry("bitmind/ffhq-256", needs_held_out_subset=True),
    "afhq": CatalogEntry("huggan/AFHQ", needs_held_out_subset=True),
    "lsun-bedroom": CatalogEntry("pcuenq/lsun-bedrooms"),
    "lsun-church": CatalogEntry("tglcourse/lsun_church_train"),
    "cifar10": CatalogEntry("uoft-cs/cifar10"),
    "stl10": CatalogEntry("jxie/stl10"),
    "celeba": CatalogEntry("flwrlabs/celeba", config="img_align+identity+attr"),
}
