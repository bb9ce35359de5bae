import pytest
import torch
from torch.func import functional_call

from pcle_torch import FisherSemantics, InputError, Vocabulary, nn

BOTH = pytest.mark.parametrize("kind", [nn.SoftWords, nn.VLAD])


def case(dtype=torch.float64):
    """Three images: some rows invalid and NaN, all valid, and none valid."""
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(3, 9, 5, generator=generator).to(dtype) + 3
    valid = torch.ones(3, 9, dtype=torch.bool)
    valid[0, ::2], valid[2] = False, False
    rows[~valid] = torch.nan
    return rows, valid, torch.randn(4, 5, generator=generator).to(dtype) + 3


def reference(kind, rows, centres, temperature, soft=True):
    residuals = rows.double()[:, None] - centres.double()
    logits = -residuals.square().sum(2) / temperature
    shares = logits.softmax(1) if soft else (logits == logits.amax(1, True)).double()
    if kind is nn.SoftWords:
        return shares.mean(0)
    sums = (shares[..., None] * residuals).sum(0).flatten()
    roots = sums.sign() * sums.abs().sqrt()
    return roots / roots.norm()


@BOTH
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("learning", "soft"), [(True, True), (False, True), (True, False)])
def test_signatures_match_the_definition(kind, dtype, learning, soft):
    rows, valid, centres = case(dtype)
    with torch.set_grad_enabled(learning), torch.autocast("cpu"):
        found = kind(centres, 4.0, soft=soft)(rows, valid)
    assert found.dtype == dtype
    for i in (0, 1):
        expected = reference(kind, rows[i, valid[i]], centres, 4.0, soft)
        torch.testing.assert_close(found[i].double(), expected, atol=1e-5, rtol=0)
    assert not found[2].any()


@BOTH
def test_gradients_are_right_and_skip_invalid_rows(kind):
    rows, valid, centres = case()
    module = kind(centres, 4.0)

    def run(rows, centres, temperature):
        values = {"centres": centres, "temperature": temperature}
        return functional_call(module, values, (rows, valid))

    inputs = [x.requires_grad_() for x in (rows, centres, torch.tensor(4.0).double())]
    assert torch.autograd.gradcheck(run, inputs)
    run(*inputs).square().cumsum(1).sum().backward()
    assert all(x.grad.isfinite().all() and x.grad.any() for x in inputs)
    assert not rows.grad[~valid].any()


def test_vlad_has_a_finite_gradient_where_a_residual_is_zero_and_ignores_scale():
    rows, valid, centres = case()
    rows[..., 0] = centres[:, 0] = 0
    vlad = nn.VLAD(centres, 4.0)
    found = vlad(rows, valid)
    found.sum().backward()
    assert not found[:, ::5].any()
    assert vlad.centres.grad.isfinite().all()
    torch.testing.assert_close(nn.VLAD(centres * 1e-9, 4e-18)(rows * 1e-9, valid), found)


@BOTH
def test_runs_add_up_to_the_whole_image(kind):
    rows, _, centres = case(torch.float32)
    module = kind(centres, 4.0)
    sums = module.run_sums()(rows[1], (2, 0, 7))
    torch.testing.assert_close(module.finish(sums.sum(0, True)), module(rows[1:2]))


@BOTH
def test_they_are_ordinary_modules(kind):
    rows, valid, centres = case(torch.float32)
    module, other = kind(centres, 4.0), kind(torch.zeros(4, 5), 1)
    assert list(module.state_dict()) == ["centres", "temperature"]
    assert module.centres.data_ptr() != centres.data_ptr()
    other.load_state_dict(module.state_dict())
    other.temperature.data.neg_()
    assert torch.equal(other(rows, valid), module(rows.numpy(), valid.int().numpy()))
    assert {x.dtype for x in other.double().parameters()} == {torch.float64}
    assert other.to("meta")(rows.to("meta"), valid.to("meta")).is_meta
    assert not module(rows[:, :0]).any()
    assert module(rows)[0].isnan().any()


@BOTH
def test_bad_input_is_refused(kind):
    rows, valid, centres = case()
    for arguments in [(centres[0], 1), (centres, [1, 2]), (centres, 0), (centres / 0, 1)]:
        with pytest.raises(InputError, match="temperature"):
            kind(*arguments)
    for arguments in [(rows[0],), (rows, valid[0]), (rows[..., :4], valid)]:
        with pytest.raises(InputError, match="Descriptors of shape"):
            kind(centres, 1)(*arguments)


def test_a_vocabulary_gives_its_module_and_passes_gradients():
    rows, valid, _ = case()
    vocabulary = Vocabulary(3).fit(rows[valid])
    rows, valid = rows[:2].requires_grad_(), valid[:2]
    assert torch.equal(vocabulary.module()(rows, valid), vocabulary.transform(rows, valid))
    assert torch.autograd.gradcheck(lambda x: vocabulary.transform(x, valid), rows)
    assert not vocabulary.transform(rows.detach(), valid).requires_grad


def test_the_fisher_projection():
    signatures = case()[0][1]
    model = FisherSemantics().fit(signatures, torch.arange(18).view(9, 2) % 3 - 1)
    module = model.module()
    torch.testing.assert_close(module(signatures), signatures @ model.weights_.T)
    assert module(signatures.float()).dtype == torch.float32
    inputs = signatures.requires_grad_(), module.weights
    assert torch.autograd.gradcheck(lambda x, w: functional_call(module, {"weights": w}, x), inputs)
    with pytest.raises(InputError, match="5 words"):
        module(signatures[:, :4])
    with pytest.raises(InputError, match=r"\(C, K\)"):
        nn.FisherProjection([1.0])
