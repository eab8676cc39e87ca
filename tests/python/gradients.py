"""Contractions whose gradients are easy to get wrong, for torch and JAX."""

CASES = {
    "ij,jk->ik": [(3, 4), (4, 2)],
    "ijk,il,jm,kn->lmn": [(2, 2, 2), (2, 2), (2, 3), (2, 1)],
    "ii": [(3, 3)],
    "iji,jkk->ik": [(2, 3, 2), (3, 2, 2)],
    "ijz,jk->k": [(2, 3, 2), (3, 2)],
    "t...i,ti->t...": [(2, 2, 3), (1, 3)],
    "...ij,...jk": [(2, 1, 2, 3), (2, 3, 1)],
    "iij,ij->ij": [(1, 1, 3), (2, 1)],
    ",Ba,": [(), (2, 3), ()],
}


def normal(rng, shape, is_complex=False):
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if is_complex else 0)
