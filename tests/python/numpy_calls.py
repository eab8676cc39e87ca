"""Calls of every function of einfold.numpy, and seeded arguments to try them on.

In a call, `m` is the module. Of the drawn type are the matrices `a` (3, 4) and `q` (3, 3), the
vector `v` (4), the stack `t` (2, 3, 4), the empty `e` (0, 3), the scalar `r`, which is a result,
and the long vector `x`. Of a second type, `T`, are `b` (3, 4), `u` (4), `w` (3), NumPy's scalar `s`
and the long vector `y`. `n` is a number of Python's, `k` a mask (3, 4), `j` holds the indices
[2, 0, 1, 1] in any integer type, and `g` is a well conditioned matrix (3, 3).
"""

import numpy as np
from support import DTYPES

LONG = 70_000  # more than float16 can count

CALLS = {
    "creation": """
m.array(a, T); m.array([v, u]); m.array([r, s, n]); m.array(a, ndmin=3); m.array(a, copy=None)
m.array(a, order='f').flags.f_contiguous; m.array(a, order='X'); m.asarray(a); m.asarray(r)
m.asarray(a, T); m.asarray(a.T, order='C', copy=False); m.asarray(a, copy=True); m.asanyarray(a, T)
m.asarray(a.T, order='A'); m.ascontiguousarray(a.T, T); m.ascontiguousarray(r); m.copy(a, 'F')
m.copy(a.T, 'A').flags.f_contiguous; m.astype(a, T); m.astype(a, a.dtype, copy=False)
m.from_dlpack(a); m.empty(j, T).shape; m.empty((2, 3), T, 'f').strides; m.empty(2, order='X')
m.empty_like(a.T, T, 'A').strides; m.empty_like(a, shape=j).shape; m.zeros(j + 1, T); m.ones(2, T)
m.zeros_like(a, T, shape=2); m.ones_like(r); m.full(3, n); m.full(3, n, T); m.full((2, 4), v, T)
m.full(2, r); m.full(2, s, a.dtype); m.full(2, [s, s]); m.full_like(a, n); m.full_like(a, u)
m.full_like(a, s, shape=(2,)); m.arange(j[0]); m.arange(j[1], 9, j[0], T); m.arange(0, 1, m.inf)
m.arange(300, 303, dtype=T); m.arange(-2, 1, 0.75, T)
m.arange(*m.float32([0.1, 0.7, 0.1]).tolist())
m.arange(m.float32(0), m.float32(0.3), m.float32(0.1)); m.arange(m.float16(1), m.float16(3), 0.1)
m.arange(0, 3, 0); m.linspace(r, s, 4); m.linspace(n, r, 1); m.linspace(v, u, 3)
m.linspace(v[:1], u[:1], 3); m.linspace(a, n, 5, False, True); m.linspace(w[:, None], v, 3, axis=-1)
m.linspace([0], [1], 0); m.linspace(j, 9, 7, dtype=T); m.linspace(0, r, 9, retstep=True)
m.logspace(j, 3, 3, base=u); m.logspace(0, j[:1], 3, False, 2, T)
m.logspace(0, 1, 2, base=[[2], [3]], axis=1); m.eye(j[0], 3, -1, T); m.identity(2, T)
m.diag(v, j[0]); m.diag(a, -1); m.tril(t, -1); m.triu(v, 1); m.meshgrid(v, w, sparse=True)
m.meshgrid(a, w, r, indexing='ij'); m.meshgrid(v, u, copy=False); m.mgrid[0:1:0.3, 1:2:3j]
m.ogrid[1:2:1j, 5:0:-2]; m.indices((2, 3), T); m.indices(())
m.fromfunction(lambda p, by: p * by, (2,), dtype=T, by=n)
""",
    "elementwise": """
m.add(a, b, dtype=T); m.add(j, n, dtype=a.dtype, casting='unsafe'); m.add(a, b, casting='no')
m.add(a, n, casting='safe'); m.subtract(a, u, dtype=T, casting='unsafe'); m.divide(a, b, dtype=T)
m.power(j, -1, dtype=float); m.absolute(a, dtype=T); m.sqrt(a, dtype=T); m.less(a, b, dtype=T)
m.equal(a, 300, dtype=bool); m.multiply(a, u, b); m.multiply(v, n, out=b, where=k)
m.negative(a, b, casting='unsafe'); m.add(a, b, order='F').flags.f_contiguous; m.add(a, b, out=[0])
m.add.outer(v, w, dtype=T); m.add.reduce(t, (0, 2), dtype=T); m.minimum.reduce(a, initial=s)
m.logical_or.reduce(a, 1); m.multiply.accumulate(a, 1); m.maximum.accumulate(a)
m.add.accumulate(a, out=b); m.exp(r); m.where(k, a, u); m.where(a, 2, b); m.where(r, s, 1j)
m.select([k, ~k[0]], [a, 0.5], s); m.select([k], [u])
m.clip(a, u, n); m.clip(a, -200, 300.0); m.clip(a, min=s); m.clip(a, None, u, b); m.clip(r, 0, 1)
m.clip(a, 0, 1, min=1); a.clip(max=n); m.round(a); m.round(a * 1, 1); m.around(a * 1, -1)
a.round(0, b); m.round(r * 1, 1); m.round(a, 1.5); m.real(a); m.imag(a); m.angle(a)
m.angle(a, True); m.deg2rad(a); m.rad2deg(a); m.radians(r); m.degrees(v); m.sinc(j); m.sinc(a / 64)
m.heaviside(a, u); m.heaviside(n, b); m.heaviside(a, n); m.float_power(a, j); m.float_power(n, j)
m.divmod(a, j); m.polyval(w, a); m.polyval(b, v); m.polyval([], v); m.isposinf(a); m.isneginf(a)
m.nan_to_num(a); m.nan_to_num(a, False, 1, 2, 3); m.nan_to_num(r); m.isclose(a, b)
m.isclose(a, a, equal_nan=True); m.isclose(a, n, [0, 1, 2, 0.5], 1); m.isclose(n, a, atol=j)
m.allclose(a, a); m.allclose(a, u, 2, 3, True); m.array_equal(a, b); m.array_equal(a, a, True)
m.array_equal(a, v)
""",
    "reductions": """
m.sum(a); m.sum(t, (0, -1), T, keepdims=True); m.sum(a, 0, out=u); m.sum(a, 1, initial=n, where=k)
m.sum(e, 0); m.sum(r, 0); m.sum(a, ()); m.sum(a, initial=[1, 2]); m.prod(a, 0); m.prod(v, dtype=T)
m.prod(a, 1, None, a[:, 0] * w, False, 2, k); m.prod(e, 0); m.min(a, 0)
m.amin(a.real, 1, w, initial=n)
m.max(t, (1, 2), None, True); m.amax(a, 0, initial=s, where=k); m.max(e, 0, initial=n); m.min(e, 0)
m.all(a, 0, u); m.all(a, where=k); m.any(t, 1, keepdims=True); m.any(a, 1, where=k); m.argmin(a)
m.argmax(t, 1, keepdims=True); m.argmax(a, 0, j.astype(int)); m.mean(a); m.mean(a, 0, T)
m.mean(a, 1, keepdims=True, where=k); m.mean(e, 0); m.mean(a, 0, out=m.empty(4, complex), where=k)
m.var(a); m.var(t, (0, 1), ddof=1.5, keepdims=True); m.var(a, 0, float)
m.var(a, ddof=1, correction=1); m.std(a, 1, correction=1); m.std(a, 0, out=m.empty(4))
m.std(v, ddof=4); m.ptp(a, 1, keepdims=True); m.ptp(a, 0, m.empty(4, m.result_type(a, int)))
m.count_nonzero(t, (0, 1), keepdims=True); m.average(a); m.average(a, 0, returned=True)
m.average(a, None, b); m.average(a, 0, w, True); m.average(t, (2, 1), b.T, keepdims=True)
m.average(a, 1, u[:1]); m.average(a, None, u); m.average(v, weights=[1, -1, 0, 0])
m.nansum(a, 0, T); m.nanprod(a, 1, keepdims=True); m.nanmean(a, 0); m.nanmean(a, dtype=complex)
m.nanvar(a, 1, ddof=1); m.nanstd(a, keepdims=True); m.nanvar(v, ddof=4); m.nanmin(a, 0)
m.nanmax(t, (0, 1), keepdims=True); m.nanmax(e, 0); m.trace(t, 1, 2, 1, T); m.cumsum(a)
m.cumsum(a, 0, T); m.cumsum(r, 0); m.cumsum(a, 1, out=b); m.cumprod(a, 1); m.cumprod(v, dtype=T)
m.cumulative_sum(a, axis=0); m.cumulative_prod(v, dtype=T); m.diff(a, 2)
m.diff(a, axis=0, prepend=n, append=b); m.diff(a, 0); m.trapezoid(a, w, axis=0); m.trapezoid(a, b)
m.trapezoid(t, dx=u, axis=1); m.trapezoid(v, dx=n); m.trapezoid(q, dx=w, axis=0)
m.trapezoid(v, dx=[1, 2, 3]); m.gradient(a * 1, s); m.gradient(v * 1, n)
m.gradient(t * 1, 2, 0.5, axis=(2, 0)); m.gradient(a * 1, 1, 2, 3); m.gradient(a * 1, axis=(0, 0))
m.cov(a); m.cov(v, u, ddof=0); m.cov(a, w, False, True); m.cov(t); m.corrcoef(g)
m.corrcoef(g, j[:3], False); m.corrcoef(g[0])
""",
    "long": """
m.sum(x); m.mean(x); m.var(x); m.std(x); m.nanmean(x); m.nanstd(x); m.nansum(x)
m.mean(x, where=y != 0); m.average(x, weights=y); m.cumsum(x)[-1]; m.count_nonzero(x); m.dot(x, y)
m.vecdot(x, x); m.vdot(x, y); m.trapezoid(x); m.cov(x, y.astype(f8)); m.linalg.norm(x)
m.linalg.norm(x, 3); m.einsum('i,i', x, y); m.repeat(x, j[0]).shape; m.unravel_index(j, (300, 300))
m.argmax(x); m.linalg.norm(x / 8192)
""",
    "shapes": """
m.reshape(a, (2, -1), 'F'); m.reshape(a.T, 12, copy=False); m.reshape(a, j[0:1] * 6, copy=True)
m.reshape(r, ()); m.reshape(r, 1); m.ravel(a.T, 'A'); m.ravel(r); m.transpose(t, j[:3])
m.transpose(r); m.permute_dims(t, (1, 0, 2)); m.swapaxes(t, j[0], 0); m.matrix_transpose(t)
m.moveaxis(t, j[:2], [0, 1]); m.expand_dims(a, (0, -1)); m.expand_dims(r, 0)
m.squeeze(t[:1, :1], 1); m.squeeze(r); m.squeeze(v[:1]); m.atleast_1d(r, v); m.atleast_2d(r, v, t)
m.broadcast_to(v, (2, 4)); m.broadcast_arrays(a, u); m.diagonal(t, -1, 2, 1); m.flip(t, (0, 2))
m.flip(r); m.flipud(a); m.fliplr(a); m.fliplr(v); m.concatenate([a, b], 1)
m.concatenate([v, b], None, dtype=T, casting='unsafe'); m.concat([v, u])
m.concatenate([v, u], casting='no'); m.concatenate([v[:2], j[:2]], out=u, casting='unsafe')
m.stack([a, b], -1); m.stack([r, s]); m.stack([v, u, v], out=b)
m.vstack([a, u], dtype=T); m.hstack([r, u, n]); m.column_stack([a, w]); m.append(a, n)
m.append(a, b, 0); m.unstack(t, axis=1); m.array_split(a, j[0], 1); m.array_split(v, j)
m.split(a, 2); m.split(t, [1, -1], 2); m.roll(a, j[:2], (0, 1)); m.roll(v, j); m.roll(t, -1, (0, 2))
m.tile(a, j); m.tile(r, 2); m.repeat(a, j, 1); m.repeat(a, j[:1]); m.repeat(r, 2)
m.pad(a, (2, 0), constant_values=n); m.pad(a, [[1], [2]], constant_values=u.reshape(2, 2))
m.pad(a, 2, 'wrap'); m.pad(v, 1.5); m.pad(v, (0, 1), 'edge'); m.pad(v, 1, 'edge', constant_values=1)
m.pad(v, -1); m.shape(t); m.ndim(r); m.size(t, 1); m.isscalar(r); m.may_share_memory(a, a[1])
m.may_share_memory(a, b); m.result_type(a, n); m.can_cast(a, T); m.iscomplexobj(x=a); m.isrealobj(a)
""",
    "indexing": """
a[j]; a[j, j]; t[..., j]; a[k]; a[j[0]]; r[...]; r[None]; r[()]; m.take(a, j, 1); m.take(a, j[0])
m.take(a, j.astype(T)); m.take(v, j, out=v.copy()); m.take_along_axis(a, j[None], 0)
m.take_along_axis(a, k, 1); m.take_along_axis(a, j, None); m.compress(w, a, 0)
m.extract(b, a); m.nonzero(a); m.flatnonzero(a); m.argwhere(a); m.argwhere(r); m.where(a)
m.unravel_index(j, (2, 2)); m.unravel_index(j, 3); m.unravel_index(j.astype(T), (2, 2))
m.copyto(a, u); m.copyto(a, n, where=k); m.copyto(a, s, 'unsafe'); m.copyto([0], 1)
m.putmask(a, k, a[-1, :3].copy()); m.putmask(a, b, n); m.putmask(a, k, []); m.putmask([0], [1], 1)
m.fill_diagonal(a, n); m.fill_diagonal(a.T, u); m.fill_diagonal(t, 1); m.fill_diagonal(v, 1)
m.fill_diagonal(t[:, :2, :2], w); a.__setitem__(0, n); a.__setitem__((0, 1), s); a.__setitem__(k, n)
b.__setitem__(..., r); a.__setitem__(j[:3], u); a.__setitem__(k, s)
""",
    "joining": """
m.atleast_3d(r, v, a, t); m.dstack([a, b]); m.hsplit(a, 2); m.hsplit(v, [1]); m.vsplit(a, 3)
m.vsplit(v, 2); m.dsplit(t, j[:1]); m.block([[a, b], [v, u]]); m.block([r, u]); m.block(a)
m.block([[a], a]); m.block([]); m.block([(a, a)]); m.r_[v, 0, 1:4, u]; m.r_[0:1:3j, s]; m.r_[a, b]
m.r_['1', a, b]; m.r_['0,2', v, u]; m.r_['0,3,1', v, u]; m.r_['x', v]; m.c_[v, u]; m.c_[a, w]
m.c_[1, r]; m.delete(a, 1, 0); m.delete(a, -1); m.delete(t, j, 2); m.delete(a, k[0], 1)
m.delete(a, k[0], 0); m.delete(v, m.s_[::2]); m.delete(v, m.s_[2:0:-1]); m.delete(v, [])
m.delete(v, 4); m.delete(v, [0, 9]); m.delete(v, 0.5); m.insert(a, 1, v, 0); m.insert(a, -1, 1, 1)
m.insert(a, 4, a[:, 0], 1); m.insert(a, [1], q, 1); m.insert(v, [4, 0, -3, 1], v); m.insert(v, 5, 1)
m.insert(a, [0, 3], 1, 0); m.insert(v, [], 1); m.insert(v, [[1]], 1); m.resize(a, (5, 4))
m.resize(v, 3); m.resize(e, 2); m.resize(v, -1); m.rollaxis(t, 2); m.rollaxis(t, 0, 3)
m.rollaxis(t, 0, -1); m.rot90(a); m.rot90(t, 2, (2, 0)); m.rot90(t, -1, (1, 2)); m.rot90(a, 4)
m.rot90(v); m.trim_zeros(m.pad(v, 2)); m.trim_zeros(m.pad(a, 1), 'b'); m.trim_zeros(j * 0, 'b')
m.pad(a, (2, 9), 'reflect'); m.pad(a, (7, 1), 'symmetric'); m.pad(v, (9, 5), 'wrap'); m.pad(a, 0)
m.pad(a[:1], 2, 'reflect'); m.pad(a, {1: (1, 2)}); m.pad(a, 1, 'maximum', stat_length=2)
m.pad(a, 1, 'minimum'); m.pad(g, 1, 'mean'); m.pad(j, 2, 'mean', stat_length=3); m.pad(e, 1, 'edge')
m.pad(g, (2, 3), 'linear_ramp', end_values=(1, 7)); m.pad(v, 1, 'empty')[1:-1]
m.repeat(v, [0, 2, 0, 3]); m.repeat(v, j * 0); m.repeat(v, [1, -1, 1, 1]); m.repeat(v, [1, 2])
m.lib.stride_tricks.sliding_window_view(t, (2, 3), (2, 2)); a.compress(k[0], 1)
m.lib.stride_tricks.sliding_window_view(a.T, (3, 2)).max(-1); a.setflags(write=False)
m.lib.stride_tricks.sliding_window_view(v, 5); m.asfortranarray(a).strides; m.diagflat(a[:2], 1)
m.tri(3, 4, -1, T); m.geomspace(1, 1000, 4); m.geomspace(-g[1], -8, 3, False, axis=1)
m.geomspace(0, 1); m.fromiter(range(5), T); m.fromiter(v, v.dtype, 3); m.fromiter([1], T, 2)
m.frombuffer(a.tobytes(), a.dtype, 3); m.vectorize(lambda p, by: p if by else 0 * p)(j, k)
""",
    "index helpers": """
m.ix_(j, k[0], []); m.ix_(a); m.diag_indices(3, 3); m.diag_indices_from(q); m.diag_indices_from(a)
m.tril_indices(3, -1, 4); m.triu_indices(4, 1); m.tril_indices_from(a, 1); m.triu_indices_from(a)
m.triu_indices_from(t); m.mask_indices(3, m.triu, 1); m.ravel_multi_index((j, j[:, None]), (3, 5))
m.ravel_multi_index((j, j), (2, 2), ('wrap', 'clip'), 'F'); m.ravel_multi_index((j, j), (2, 3))
m.ravel_multi_index((1, 2), (3, 4)); m.choose(j, a); m.choose(j, [a, u], mode='wrap'); j.choose(q)
m.choose(k, [v, s]); m.choose(j, [v, u]); m.choose(j, [1, 2.5], mode='clip'); m.choose(1, v)
m.place(a, k, v[:3]); m.place(a, b, v); m.place(a, k, []); m.piecewise(a, [k], [m.square, 1])
m.piecewise(v, k[0], [1]); m.piecewise(a, [k], [1, 1, 1]); m.apply_along_axis(m.max, 1, t)
m.apply_along_axis(m.diag, 1, t); m.broadcast(a, u).shape; list(m.broadcast(k, j))[5]
""",
    "numerics": """
m.gcd(a, b); m.gcd(a, 12); m.lcm(a, u); m.frexp(a); m.frexp(r); m.ldexp(a, j); m.ldexp(a, -1040)
m.ldexp(a, 2**30); m.ldexp(a, 0.5); m.modf(a); m.logaddexp2(a, u); m.logaddexp2(a, a)
m.iscomplex(a); m.isreal(a); m.real_if_close(a); m.real_if_close(g + 1e-20j); m.array_equiv(a, u)
m.array_equiv(k[0], k[:1]); m.array_equiv(a, w); m.bitwise_count(a); m.packbits(a)
m.packbits(t, 1, 'little'); m.unpackbits(a); m.unpackbits(m.packbits(k, 0), 0, -5)
m.unpackbits(m.packbits(k), count=19, bitorder='little'); m.bartlett(6); m.blackman(7); m.hamming(1)
m.hanning(0); m.hanning(j[0] + 3); m.kaiser(9, 14); m.kaiser(1, 2); m.i0(g); m.i0(m.array([19.5]))
m.i0(m.array([-20.0])); m.i0(m.array([700.0])); m.nancumsum(a, 1)
m.nancumprod(v)
m.nanargmin(a, 0); m.nanargmax(a, keepdims=True); m.nanvar(g, 0, float); m.nansum(a, 0, None, v * 1)
m.cumulative_sum(a, axis=1, include_initial=True); m.cumulative_prod(v, include_initial=True)
m.gradient(g, 0.5, edge_order=2); m.gradient(g, [0, 1, 3], axis=1); m.gradient(g, [0, 1], axis=1)
m.gradient(g, [0, 2, 3], 2, edge_order=2); m.gradient(g[:2], edge_order=2); m.ediff1d(a)
m.ediff1d(g, [1, 2], 3); m.unwrap(g.real); m.unwrap(g.real, axis=0, period=4); m.vander(j, 3, True)
m.vander(g[0]); m.polyfit([0, 1, 2], g, 1).round(4); m.polyfit(g[0], g[1], 1, w=[1, 2, 3]).round(4)
m.polyfit(g, g, 1); m.roots([0, 1, -3, 2, 0]).real; m.roots([1, 0, 4]).imag; m.roots([0, 0])
m.matvec(t, u); m.matvec(v, v); m.vecmat(w, t); m.einsum_path('ij,kj,k', a, b, w)[0]
m.linalg.diagonal(t, offset=1); m.linalg.trace(t, offset=-1, dtype='D'); m.linalg.multi_dot([g, g])
m.linalg.multi_dot([g[0], g, g, g[:, :2]]); m.linalg.multi_dot([g, g[0], g])
m.linalg.eigvals(m.stack([g, g.T * 2])) + 0j; m.linalg.eigvals(a); m.linalg.tensorinv(g[:, None])
m.interp(g.real, [1, 2, 6], g[0], -1); m.interp([m.nan, 0, 7, 2], [0, 2], [m.inf, 1], right=3)
m.interp(2.5, [1, 3], [0, 8]); m.interp([0, 1, 2], [1], [5]); m.interp(j, [1, 2], [1])
m.linalg.det(g); m.linalg.slogdet(g); m.linalg.eig(g)[1] + 0j
m.linalg.tensorsolve(g[None], g[0], (0,)); m.linalg.pinv(m.stack([g, g]), rtol=[0, 0.5])
""",
    "products": """
m.dot(a, u); m.dot(t, b.T); m.dot(a, n); m.dot(q, q, q.copy()); m.inner(a, b); m.inner(r, u)
m.matmul(t, b.T); m.matmul(w, t); m.matmul(q, q, m.empty((3, 3), complex)); m.vdot(a, b)
m.vecdot(a, u); m.vecdot(a, b, axis=0); m.outer(v, w); m.outer(w, v, b); m.tensordot(t, b)
m.tensordot(a, b, m.array([[0], [0]])); m.tensordot(v, u, j[2]); m.kron(a, u); m.kron(r, b)
m.cross(q, w); m.cross(q, b[:, :3], axis=0); m.einsum('ij,kj', a, b); m.einsum('ii->', q)
m.einsum('ij,j', a, u, order='X'); m.einsum('ij,j', a, u, dtype=complex)
""",
    "algorithms": """
m.sort(a); m.sort(t, 1); m.sort(a, None, 'stable'); m.sort(e, 0); m.sort(a, kind='x'); m.sort(r)
m.argsort(t, 0, 'stable'); m.argsort(r); a.argsort(kind='stable'); a.sort(0); m.sort_complex(v)
m.lexsort((v, u)); m.lexsort(t, 0); m.partition(a, 1)[:, 1]; m.partition(v, 4); m.partition(v, 0.5)
v[m.argpartition(v, [2, -4])[[0, 2]]]; v[v.argpartition(1)[1]]; v.partition([0, 1, 2])
m.searchsorted(m.sort(v), b); m.sort(u).searchsorted(r, 'right'); m.searchsorted(v[:0], u)
m.searchsorted(v, v, sorter=m.argsort(v)); m.digitize(a, [0, 1, 3]); m.digitize(v, [3, 1], True)
m.digitize(v, [1, 3, 2]); m.unique(a.real); m.unique(t.real, True, True, True); m.unique(e)
m.unique(k, True, True, True, 1); m.unique_all(a.real); m.unique_counts(v.real)
m.unique_inverse(a.real); m.sort(m.unique_values(v)); m.isin(a, u); m.isin(j, v, invert=True)
m.isin(r, e); m.union1d(a.real, j); m.intersect1d(a, u); m.intersect1d(a.real, v.real, False, True)
m.setdiff1d(a.real, u); m.setxor1d(a.real, j); m.median(a.real)
m.median(t.real, (0, 1), keepdims=True); m.median(e.real, 0); m.nanmedian(k * 1.5, 1)
m.quantile(a, [0.3, 1], 1, method='lower'); m.quantile(v, 2); m.quantile(g, 0.3)
m.percentile(g, [[10, 75]], 0); m.nanquantile(a, 0.5, 0, method='higher')
m.nanpercentile(g, [5, 50], 1, keepdims=True); m.bincount(j); m.bincount(j, u.real, 5)
m.bincount([-1]); m.histogram(g, 3); m.histogram(a.real, [-1, 0, 2, 5])
m.histogram(j, 4, (0, 2), True, j + 0.5); m.histogram_bin_edges(j, 'auto'); m.histogram(j, 0)
m.histogram2d(j, j[::-1], [2, [0, 1, 5]]); m.histogramdd(g, 2, density=True)[0]
m.convolve(j, k[0], 'same'); m.convolve(k[0], k[1, :2]); m.correlate(j[:2], j, 'same')
m.correlate(g[0], j); m.convolve(j, []); m.take(a, [7, -9], 1, mode='wrap')
m.take(v, [7, -9], mode='clip'); m.put(a.T, j, w); a.put([20, -3], r, 'clip'); m.put(v, [4], 1)
m.put_along_axis(a, j[None, :2], r, 1); m.put_along_axis(a, j[:2], v[:2], None)
m.add.at(v, j, v[::-1]); m.maximum.at(a, (j, j), r); m.minimum.at(a, (slice(None), j), v)
m.add.at(v, [0, 4], r); m.sign.at(v.real, j); m.floor_divide.at(v.real, j[2:], r.real)
m.subtract.at(v, j, r); m.multiply.at(a, 1, r.real); m.fft.fft(g); m.fft.rfft(j, 5); m.fft.irfft2(g)
m.fft.fftshift(a, 1); m.fft.ifftshift(t); m.fft.fft(e, axis=0); m.fft.fftfreq(5, 0.5)
m.fft.rfftfreq(6); m.fft.fft(g, norm='x'); m.fft.rfft(g * 1j); m.fft.ifft(k, 2, 0)
""",
    "methods": """
a.all(0); a.any(); a.argmax(1); a.argmin(); a.astype(T, 'F', 'same_kind')
a.T.astype(a.dtype, 'C', copy=False); a.conj(); a.conjugate(); a.copy('F').strides; a.cumprod(0)
a.cumsum(); a.diagonal(1); a.dot(u); a.fill(n); a.fill(s); b.fill(r); k.fill(n); r.fill(0)
a.flatten('F'); a.item(5); a.max(0); a.mean(1); a.min(); a.nonzero(); a.prod(0); a.ravel()
a.repeat(2, 0); a.reshape(2, 6); a.squeeze(); a.std(0); a.sum(1); a.swapaxes(0, 1); a.take(j)
k.tobytes('F'); a.tolist(); a.trace(); a.transpose(1, 0); a.var(); a.view(); a.T; t.mT; a.real
a.imag; a.flat[j]; a.shape; a.ndim; a.size; a.itemsize; a.nbytes; a.dtype; r.T; r.real; r.squeeze()
r.reshape(1, 1); r.flatten(); r.astype(T); r.copy(); r.item(); bool(r); setattr(a, 'real', 2)
setattr(a, 'imag', u); setattr(a, 'flat', n); a.__iadd__(u); a.__imul__(n); a + n; n - a; a * s
r / b; a // j; a % j; (a * 1) ** 2; j**j; -a; abs(a); a < n; a == b; q @ w; n in a
""",
    "linalg": """
m.linalg.norm(a); m.linalg.norm(a, 1); m.linalg.norm(t, -m.inf, (2, 0), True); m.linalg.norm(v, 0)
m.linalg.norm(a, 3, 0); m.linalg.norm(v, -1); m.linalg.norm(g, 'nuc'); m.linalg.norm(v, 'fro')
m.linalg.vector_norm(t, axis=(0, 2), keepdims=True, ord=1); m.linalg.vector_norm(a, ord=m.inf)
m.linalg.matrix_norm(t); m.linalg.matrix_norm(g, keepdims=True, ord=-2); m.linalg.cond(g)
m.linalg.cond(g, 'fro'); m.linalg.matrix_power(q, j[0]); m.linalg.matrix_power(g, -2)
m.linalg.matrix_power(q, 0); m.linalg.matrix_rank(g, [0.5, 9]); m.linalg.matrix_rank(v)
m.linalg.inv(g); m.linalg.pinv(g[:2]); m.linalg.solve(g, j[:3]); m.linalg.lstsq(g[:, :2], j[:3])[0]
m.linalg.cholesky(g, upper=True); m.linalg.eigvalsh(g, 'U'); m.linalg.eigh(g)[0]
m.linalg.svd(m.tril(g), True, False, True); m.linalg.pinv(m.tril(g), hermitian=True)
m.linalg.matrix_rank(m.triu(g, 1), hermitian=True)
m.linalg.svdvals(g); m.linalg.svd(g[:2], False)[1]; abs(m.linalg.qr(g, 'r')); m.linalg.cross(q, w)
m.linalg.matmul(q, w); m.linalg.matrix_transpose(t); m.linalg.outer(v, w)
m.linalg.tensordot(a, u, axes=1); m.linalg.vecdot(a, u)
""",
}
CALLS = {kind: text.strip().replace("\n", "; ").split("; ") for kind, text in CALLS.items()}

RANGES = ["small", "special", "huge", "tiny", "root of huge", "root of tiny"]
NUMBERS = [True, 0, 3, -2, 300, 2**40, 0.5, -0.0, 1e30, 1e-30, np.inf, np.nan, 2j]


def values(rng, shape, dtype, kind):
    """Floats are small multiples of one power of 2, so that the order of a sum does not matter."""
    if dtype.kind == "b":
        return rng.random(shape) < 0.6
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        pool = [0, 1, 2, 3, 5] if dtype.kind == "u" else [0, 1, -1, 2, -3, 5]
        if kind != "small":
            pool += [limits.min, limits.max, limits.max // 2 + 1]
        return rng.choice(np.array(pool, dtype), shape)
    limits = np.finfo(dtype)
    exponent = {"huge": limits.maxexp - 3, "tiny": limits.minexp - 2}.get(kind.split()[-1], 0)
    if "root" in kind:  # sums of products just fit, since their overflow would depend on the BLAS
        exponent = exponent // 2 - 2
    pool = [np.ldexp(x / 4, exponent) for x in range(-12, 20)]
    if kind == "special":
        pool += [0.0, -0.0, np.inf, -np.inf, np.nan] * 2
    result = rng.choice(pool, shape).astype(dtype)
    if dtype.kind == "c":
        result.imag = rng.choice(pool, shape)
    return result


def arguments(rng, dtype, kind, with_long):
    other = DTYPES[rng.integers(len(DTYPES))] if rng.random() < 0.7 else dtype
    first = {"a": (3, 4), "q": (3, 3), "v": 4, "t": (2, 3, 4), "e": (0, 3), "r": 1}
    drawn = {name: values(rng, shape, dtype, kind) for name, shape in first.items()}
    for name, shape in {"b": (3, 4), "u": 4, "w": 3, "s": 1}.items():
        drawn[name] = values(rng, shape, other, kind if other == dtype else "small")
    if with_long:
        drawn["x"], drawn["y"] = (rng.integers(0, 3, LONG).astype(x) for x in (dtype, other))
    return drawn | {
        "r": drawn["r"][0],
        "s": drawn["s"][0],
        "T": other,
        "n": NUMBERS[rng.integers(len(NUMBERS))],
        "k": np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 1]], bool),
        "j": np.array([2, 0, 1, 1], DTYPES[rng.integers(1, 8)]),
        "g": np.array([[5, 1, 0], [1, 4, 2], [0, 2, 9]], np.result_type(dtype, np.float32)),
    }
