"""The ISO conformance files, and ordinary files from other people's encoders."""

import mlx.core as mx
import mlx_j2k as j2k
import pytest
from support import corpus as corpora

PLAIN = (*corpora.MANIFESTS, corpora.REPORTS)
CONTAINERS = (
    "field/containers.json",
    "reports/containers.json",
    "reports/frames_only.json",
)


@pytest.mark.parametrize("manifest", PLAIN + CONTAINERS)
def test_the_corpus_is_there(corpus, manifest):
    assert all(case.path.exists() for case in corpus(manifest))


@pytest.mark.parametrize("case", corpora.cases(*PLAIN), ids=lambda case: case.name)
def test_alone(make_decoder, case):
    decoder, entry = make_decoder(), case.entry
    if "components" in entry:
        components = decoder.decode_components(case.path, reduce=entry["reduce"])
        corpora.check_components(case, components)
        return
    if case.expect == "error":
        for strict in True, False:
            with pytest.raises(j2k.DecodeError, match=case.path.name):
                make_decoder(strict=strict).decode(case.path, **case.options)
        return
    if case.expect == "truncated":
        with pytest.raises(j2k.TruncatedError, match=case.path.name):
            decoder.decode(case.path, **case.options)
        decoder = make_decoder(strict=False)

    result = decoder.submit([case.path], **case.options).wait()
    assert not result.errors
    assert bool(result.warnings) == (case.expect == "truncated")
    corpora.check_image(case, result.array[0])
    header = decoder.open(case.path)
    assert result.array.dtype == header.dtype == getattr(mx, entry["dtype"])
    assert list(header.shape) == entry["shape"]


def test_all_in_one_batch(decoder, corpus):
    cases = [case for manifest in corpora.MANIFESTS for case in corpus(manifest)]
    files = [case.path.read_bytes() for case in cases]
    result = decoder.submit(files, **corpora.batch_options(cases)).wait()
    good = [case.expect == "image" for case in cases]
    assert result.ok.tolist() == good
    for case, image, ok in zip(cases, result.images, good, strict=True):
        if ok:
            corpora.check_image(case, image)
    counts = {name: n for name, n in decoder.stats()["images"].items() if n}
    assert list(counts) == [decoder.backend]
