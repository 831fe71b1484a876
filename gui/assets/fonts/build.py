"""Makes the two bundled fonts from Inter 4: `build.py DIRECTORY_OF_INTER`. Needs fontTools.

egui cannot turn on a font's features, so the figures of equal width are made the default ones here.
"""

import sys
from pathlib import Path

from fontTools import subset
from fontTools.ttLib import TTFont

LATIN_GREEK_CYRILLIC_AND_SIGNS = "20-7E,A0-17F,370-3FF,400-45F,2010-205E,2190-2193,2212,2248,2264,2265,2318,25B2-25C0"


def with_tabular_figures(font: TTFont) -> None:
    table = font["GSUB"].table
    feature = next(record.Feature for record in table.FeatureList.FeatureRecord if record.FeatureTag == "tnum")
    tabular: dict[str, str] = {}
    for index in feature.LookupListIndex:
        for lookup in table.LookupList.Lookup[index].SubTable:
            tabular.update(getattr(lookup, "ExtSubTable", lookup).mapping)
    glyphs = {digit: tabular[font.getBestCmap()[digit]] for digit in range(ord("0"), ord("9") + 1)}
    for characters in font["cmap"].tables:
        characters.cmap.update(glyphs)


for weight in ["Regular", "SemiBold"]:
    font = TTFont(Path(sys.argv[1]) / f"Inter-{weight}.otf", recalcTimestamp=False)
    with_tabular_figures(font)
    # Other features would turn `->` in a kernel's name into an arrow.
    subsetter = subset.Subsetter(subset.Options(layout_features=["kern"], name_IDs=["*"]))
    subsetter.populate(unicodes=subset.parse_unicodes(LATIN_GREEK_CYRILLIC_AND_SIGNS))
    subsetter.subset(font)
    font.save(Path(__file__).with_name(f"Inter-{weight}.otf"))
