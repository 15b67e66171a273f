"""Writes a small Sentinel-2 product and its zip, with known pixels.

The coding and the boxes follow a real L2A product of baseline 04.00. The XML has only
what GDAL needs.
"""

import struct
import zipfile
from pathlib import Path

import numpy as np

from .bands import CODING, compress_band

_SCHEMAS = "https://psd-14.sentinel2.eo.esa.int/PSD"
# Metres a pixel, in the order of band_id. L2A has no B10, and L1C no SCL.
BANDS = {
    "B01": 60, "B02": 10, "B03": 10, "B04": 10, "B05": 20, "B06": 20, "B07": 20,
    "B08": 10, "B8A": 20, "B09": 60, "B10": 60, "B11": 20, "B12": 20, "SCL": 20,
}  # fmt: skip
EPSG, WEST, NORTH = 32633, 399960, 5300040  # the outer corner of the first pixel
SIDE = 300  # in 10 m pixels; a real product has 10980
STEM = "T33TUN_20240601T100031"


def band_offset(band, baseline="05.10"):
    """Reflectance is (stored + offset) / 10000, and a stored 0 is no data.

    Real products have -1000 throughout. Here B8A differs, to catch a wrong band_id.
    """
    return 0 if baseline < "04.00" else -1100 if band == "B8A" else -1000


def _hash(y, x, seed):
    h = y.astype(np.uint32) * np.uint32(0x9E3779B1) + np.uint32(seed * 7919)
    h = h ^ x.astype(np.uint32) * np.uint32(0x85EBCA77)
    for factor in (0x2C1B3C6D, 0x297A2D39):
        h = (h ^ h >> 15) * np.uint32(factor)
    return h >> 16


def truth(band, region=None, side=SIDE, baseline="05.10", metres=None):
    """The stored values in `(y, x, h, w)`, in the band's own pixels.

    Fields of 420 by 660 m line up in all bands. The north-west corner has no data.
    """
    metres = metres or BANDS[band]
    top, left, h, w = region or (0, 0, side * 10 // metres, side * 10 // metres)
    y, x = np.ogrid[top : top + h, left : left + w]
    south, east = y * metres + metres // 2, x * metres + metres // 2
    field = _hash(south // 420, east // 660, 99)
    seen = south + 3 * east > side * 6
    if band == "SCL":
        classes = np.array([4, 4, 5, 6, 8, 9, 3, 11], np.uint8)
        return classes[field % 8] * seen
    seed = list(BANDS).index(band)
    noise = {10: 90, 20: 240, 60: 900}[metres]  # for about the real bits a pixel
    value = 200 + field % 2000 * (seed + 4) // 8 + _hash(y, x, seed) % noise
    value += _hash(y // 4, x // 4, seed + 20) % noise + abs(band_offset(band, baseline))
    return (value * seen).astype(np.uint16)


def _box(kind, *parts):
    return struct.pack(">I4s", 8 + sum(map(len, parts)), kind) + b"".join(parts)


def _gml(count, metres):
    """GMLJP2, whose origin is the first pixel's centre. There is no GeoJP2 box."""
    srs = f'srsName="urn:ogc:def:crs:EPSG::{EPSG}"'
    text = f"""<?xml version="1.0" encoding="UTF-8"?>
<gml:FeatureCollection xmlns:gml="http://www.opengis.net/gml"><gml:featureMember>
<gml:FeatureCollection><gml:featureMember><gml:RectifiedGridCoverage dimension="2">
<gml:rectifiedGridDomain><gml:RectifiedGrid dimension="2"><gml:limits><gml:GridEnvelope>
<gml:low>1 1</gml:low><gml:high>{count} {count}</gml:high></gml:GridEnvelope>
</gml:limits><gml:axisName>x</gml:axisName><gml:axisName>y</gml:axisName>
<gml:origin><gml:Point {srs}>
<gml:pos>{WEST + metres // 2} {NORTH - metres // 2}</gml:pos></gml:Point></gml:origin>
<gml:offsetVector {srs}>{metres} 0</gml:offsetVector>
<gml:offsetVector {srs}>0 -{metres}</gml:offsetVector>
</gml:RectifiedGrid></gml:rectifiedGridDomain></gml:RectifiedGridCoverage>
</gml:featureMember></gml:FeatureCollection></gml:featureMember></gml:FeatureCollection>"""
    xml = _box(b"xml ", text.ljust(2215).encode())  # as long as a real one
    body = _box(b"lbl ", b"gml.data")
    body += _box(b"asoc", _box(b"lbl ", b"gml.root-instance"), xml)
    return struct.pack(">I4sQ", 1, b"asoc", 16 + len(body)) + body  # a 64-bit length


def write_band(path, band, metres, side, baseline, tlm):
    count, bits = side * 10 // metres, 8 if band == "SCL" else 15
    strips = [(y, 0, min(256, count - y), count) for y in range(0, count, 256)]
    pixels = np.concatenate([truth(band, s, side, baseline, metres) for s in strips])
    path.parent.mkdir(parents=True, exist_ok=True)
    coded = compress_band(path.with_suffix(".j2k"), pixels[..., None], metres, tlm)
    size = _box(b"ihdr", struct.pack(">IIH4B", count, count, 1, bits - 1, 7, 1, 0))
    grey = _box(b"colr", struct.pack(">3BI", 1, 0, 0, 17))
    head = _box(b"jP  ", b"\r\n\x87\n") + _box(b"ftyp", b"jp2 \0\0\0\0jp2 ")
    head += _box(b"jp2h", size, grey) + _gml(count, metres)
    # A length of 0 means "to the end of the file", which in a zip is the member's.
    path.write_bytes(head + b"\0\0\0\0jp2c" + coded.read_bytes())
    coded.unlink()


def _tag(name, *parts, **attributes):
    more = "".join(f' {key}="{value}"' for key, value in attributes.items())
    return f"<{name}{more}>{''.join(map(str, parts))}</{name}>\n"


def _product_xml(name, level, baseline, files):
    names = [band for band in BANDS if band != "SCL"]
    if level == "L2A":
        item, group = "BOA_ADD_OFFSET", "BOA_ADD_OFFSET_VALUES_LIST"
        scale = _tag(
            "QUANTIFICATION_VALUES_LIST", _tag("BOA_QUANTIFICATION_VALUE", 10000)
        )
    else:
        item, group = "RADIO_ADD_OFFSET", "Radiometric_Offset_List"
        scale = _tag("QUANTIFICATION_VALUE", 10000)
    offsets = [_tag(item, band_offset(b), band_id=i) for i, b in enumerate(names)]
    spectra = [
        _tag("Spectral_Information", bandId=i, physicalBand=b.replace("B0", "B"))
        for i, b in enumerate(names)
    ]
    granule = _tag("Granule", *(_tag("IMAGE_FILE", file) for file in files))
    info = _tag(
        "Product_Info",
        _tag("PRODUCT_URI", name),
        _tag("PRODUCT_TYPE", f"S2MSI{level[1:]}"),
        _tag("PROCESSING_BASELINE", baseline),
        _tag("Query_Options", _tag("PRODUCT_FORMAT", "SAFE_COMPACT")),
        _tag("Product_Organisation", _tag("Granule_List", granule)),
    )
    image = _tag(
        "Product_Image_Characteristics",
        _tag(
            "Special_Values",
            _tag("SPECIAL_VALUE_TEXT", "NODATA"),
            _tag("SPECIAL_VALUE_INDEX", 0),
        ),
        scale,
        _tag(group, *offsets) if baseline >= "04.00" else "",
        _tag("Spectral_Information_List", *spectra),
    )
    space = f"{_SCHEMAS}/User_Product_Level-{level[1:]}.xsd"
    general = _tag("n1:General_Info", info, image)
    return _tag(f"n1:Level-{level[1:]}_User_Product", general, **{"xmlns:n1": space})


def _tile_xml(level, side):
    parts = [_tag("HORIZONTAL_CS_CODE", f"EPSG:{EPSG}")]
    for m in CODING:
        size = _tag("NROWS", side * 10 // m), _tag("NCOLS", side * 10 // m)
        place = _tag("ULX", WEST), _tag("ULY", NORTH), _tag("XDIM", m), _tag("YDIM", -m)
        parts += (
            _tag("Size", *size, resolution=m),
            _tag("Geoposition", *place, resolution=m),
        )
    space = f"{_SCHEMAS}/S2_PDI_Level-{level[1:]}_Tile_Metadata.xsd"
    geometry = _tag("n1:Geometric_Info", _tag("Tile_Geocoding", *parts))
    return _tag(f"n1:Level-{level[1:]}_Tile_ID", geometry, **{"xmlns:n1": space})


def write_product(out, level="L2A", side=SIDE, baseline="05.10", tlm=True):
    """Returns the paths of the SAFE folder and of its zip."""
    if side <= 0 or side % 6:
        raise ValueError(f"Expected a side that is a multiple of 6, got {side}.")
    number = baseline.replace(".", "")
    name = f"S2A_MSI{level}_20240601T100031_N{number}_R122_T33TUN_20240601T160000.SAFE"
    safe, granule = Path(out, name), f"GRANULE/{level}_T33TUN_A046700_20240601T100031"
    bands = [
        (b, m) for b, m in BANDS.items() if b != {"L2A": "B10", "L1C": "SCL"}[level]
    ]
    if level == "L2A":  # It repeats most bands at other sizes. Two stand for those.
        bands += [("B01", 20), ("B02", 60)]
    files = []
    for band, metres in sorted(bands, key=lambda pair: pair[1]):
        file = (
            f"R{metres}m/{STEM}_{band}_{metres}m"
            if level == "L2A"
            else f"{STEM}_{band}"
        )
        files.append(f"{granule}/IMG_DATA/{file}")
        write_band(safe / f"{files[-1]}.jp2", band, metres, side, baseline, tlm)
    (safe / f"MTD_MSI{level}.xml").write_text(
        _product_xml(name, level, baseline, files)
    )
    (safe / granule / "MTD_TL.xml").write_text(_tile_xml(level, side))
    archive = Path(out, name + ".zip")
    with zipfile.ZipFile(archive, "w") as file:
        for path in sorted(safe.rglob("*")):
            file.write(path, path.relative_to(out))
    return safe, archive
