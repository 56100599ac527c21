"""The Triton kernels: a tile of kernel values, then either summed against some columns or stored.

A tile pairs BM points of A with BN points of B, by one of these METHODs:
- "held" and "looped": one half-precision product on the tensor cores. Each point is a row of `width`
  halves. Narrow rows of A are held for a whole sweep along B, as K0 + K1 columns; wide ones go K0 at a time.
- "features": feature by feature, in the points' own precision. Each feature is a row, and `a_count` and
  `b_count` are the rows' lengths. Term t of the kernel has the rows from `edges[t]` to `edges[t + 1]`.

The points are padded to whole tiles, so no load needs a mask.
"""

import triton
import triton.language as tl


@triton.jit
def _formula(
    given: tl.tensor, constants: tl.tensor, A: tl.tensor, B: tl.tensor, edges: tl.tensor,
    a_count: tl.tensor, b_count: tl.tensor, PROGRAM: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The program's last value. `given` is the tensor cores' statistic, or zeros in the tile's shape."""
    values = ()
    for i in tl.static_range(len(PROGRAM)):
        if PROGRAM[i].operation == "statistic":
            value = given
        elif PROGRAM[i].operation == "number":
            value = tl.full(given.shape, PROGRAM[i].first, given.dtype)
        elif PROGRAM[i].operation == "constant":
            value = tl.broadcast_to(tl.load(constants + PROGRAM[i].first).to(given.dtype), given.shape)
        elif PROGRAM[i].operation == "add":
            value = values[PROGRAM[i].first] + values[PROGRAM[i].second]
        elif PROGRAM[i].operation == "multiply":
            value = values[PROGRAM[i].first] * values[PROGRAM[i].second]
        elif PROGRAM[i].operation == "divide":
            value = values[PROGRAM[i].first] / values[PROGRAM[i].second]
        elif PROGRAM[i].operation == "exp2":
            value = tl.exp2(values[PROGRAM[i].first])
        elif PROGRAM[i].operation == "sqrt":
            # Rounding can leave a squared distance just below zero.
            value = tl.sqrt(tl.maximum(values[PROGRAM[i].first], 0.0))
        else:
            value = _sum_features(
                given, A, B, edges + PROGRAM[i].first, a_count, b_count, PROGRAM[i].operation
            )
        values += (value,)  # type: ignore[assignment]
    return value


@triton.jit
def _sum_features(
    total: tl.tensor, A: tl.tensor, B: tl.tensor, edges: tl.tensor, a_count: tl.tensor, b_count: tl.tensor,
    STATISTIC: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """`total` plus the statistic of the features from `edges[0]` to `edges[1]`."""
    rows, cols = tl.arange(0, total.shape[0])[:, None], tl.arange(0, total.shape[1])[None, :]
    first = tl.load(edges)
    count = tl.load(edges + 1) - first
    if STATISTIC == "mismatch":
        count //= 2  # The levels come first, and then their weights.
    A += first.to(tl.int64) * a_count
    B += first.to(tl.int64) * b_count
    for _ in range(count):
        x, z = tl.load(A + rows), tl.load(B + cols)
        if STATISTIC == "sqeuclidean":
            total += (x - z) * (x - z)
        elif STATISTIC == "cityblock":
            total += tl.abs(x - z)
        elif STATISTIC == "mismatch":
            total += tl.where(x != z, tl.load(B + count.to(tl.int64) * b_count), 0.0)
        else:
            total += x * z
        A += a_count
        B += b_count
    return total


@triton.jit
def _looped_product(
    A: tl.tensor, B: tl.tensor, width: tl.tensor, K0: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
) -> tl.tensor:
    a = A + tl.arange(0, BM)[:, None] * width + tl.arange(0, K0)[None, :]
    b = B + tl.arange(0, BN)[None, :] * width + tl.arange(0, K0)[:, None]
    total, part = tl.zeros([BM, BN], tl.float32), tl.zeros([BM, BN], tl.float32)
    for done in range(K0, width + K0, K0):
        part = tl.dot(tl.load(a), tl.load(b), part)
        # Tensor cores truncate their running sum (Fasi et al. 2021), so its error grows with its
        # length. They add only 128 products in a row; float32 arithmetic, which rounds, does the rest.
        if done % 128 == 0:
            total += part
            part = tl.zeros([BM, BN], tl.float32)
        a += K0
        b += K0
    return total + part


@triton.jit
def product_tiles(
    A: tl.tensor, B: tl.tensor, a_scales: tl.tensor, b_scales: tl.tensor, V: tl.tensor, out: tl.tensor,
    width: tl.tensor, a_count: tl.tensor, b_count: tl.tensor, chunk: tl.tensor,
    edges: tl.tensor, constants: tl.tensor,
    PROGRAM: tl.constexpr, METHOD: tl.constexpr, K0: tl.constexpr, K1: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BT: tl.constexpr,
) -> None:  # fmt: skip
    """out[c, t, i] = Σⱼ k(aᵢ, bⱼ) V[t, j] over the c-th chunk of B, for BT values of t at a time."""
    first = tl.program_id(0).to(tl.int64) * BM
    start = tl.program_id(1) * chunk
    output = tl.program_id(2).to(tl.int64) * BT
    rows, cols, outputs = tl.arange(0, BM), tl.arange(0, BN), tl.arange(0, BT).to(tl.int64)
    K: tl.constexpr = K0 + K1
    step = K if METHOD == "held" else width if METHOD == "looped" else 1
    A += first * step
    B += start.to(tl.int64) * step
    V += output * b_count + start
    if METHOD == "held":
        head = tl.load(A + rows[:, None] * K + tl.arange(0, K0)[None, :])
        if K1 > 0:
            tail = tl.load(A + rows[:, None] * K + K0 + tl.arange(0, K1)[None, :])
    total = tl.zeros([BM] if BT == 1 else [BM, BT], V.dtype.element_ty)
    for j in range(0, tl.minimum(chunk, b_count - start), BN):
        if METHOD == "held":
            b = B + (j + cols)[None, :] * K
            s = tl.dot(head, tl.load(b + tl.arange(0, K0)[:, None]))
            if K1 > 0:
                s = tl.dot(tail, tl.load(b + K0 + tl.arange(0, K1)[:, None]), s)
        elif METHOD == "looped":
            s = _looped_product(A, B, width, K0, BM, BN)
            B += BN * step
        if a_scales is not None:
            s = s * tl.load(a_scales + first + rows)[:, None] * tl.load(b_scales + start + j + cols)[None, :]
        if METHOD == "features":
            # Threads spread over the last axis. With A there, the sum over B stays within each thread.
            zeros = tl.zeros([BN, BM], A.dtype.element_ty)
            values = tl.trans(_formula(zeros, constants, B, A, edges, b_count, a_count, PROGRAM))
            B += BN
        else:
            values = _formula(s, constants, A, B, edges, a_count, b_count, PROGRAM)
        if BT == 1:
            total += tl.sum(values * tl.load(V + j + cols)[None, :], 1)
        else:
            # Three TF32 products are as good as float32, and have its range.
            v = tl.load(V + outputs[None, :] * b_count + (j + cols)[:, None])
            total += tl.dot(values, v, input_precision="tf32x3")
    out += (tl.program_id(1).to(tl.int64) * tl.num_programs(2) * BT + output) * a_count + first
    if BT == 1:
        tl.store(out + rows, total)
    else:
        tl.store(out + outputs[None, :] * a_count + rows[:, None], total)


@triton.jit
def block_tiles(
    A: tl.tensor, B: tl.tensor, a_scales: tl.tensor, b_scales: tl.tensor, out: tl.tensor,
    width: tl.tensor, a_count: tl.tensor, b_count: tl.tensor,
    n: tl.tensor, m: tl.tensor, out_stride: tl.tensor, edges: tl.tensor, constants: tl.tensor,
    PROGRAM: tl.constexpr, METHOD: tl.constexpr, K0: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, ADD: tl.constexpr,
) -> None:  # fmt: skip
    """out[i, j] = k(aᵢ, bⱼ) for i < n and j < m. With ADD, it is added to what is there."""
    # Tiles that run together lie in a band of a few rows, and so share their operands in the cache.
    first = (tl.program_id(2).to(tl.int64) * tl.num_programs(0) + tl.program_id(0)) * BM
    start = tl.program_id(1).to(tl.int64) * BN
    if first < n:
        rows, cols = first + tl.arange(0, BM), start + tl.arange(0, BN)
        if METHOD == "looped":
            s = _looped_product(A + first * width, B + start * width, width, K0, BM, BN)
        else:
            s = tl.zeros([BM, BN], A.dtype.element_ty)
        if a_scales is not None:
            s = s * tl.load(a_scales + rows)[:, None] * tl.load(b_scales + cols)[None, :]
        values = _formula(s, constants, A + first, B + start, edges, a_count, b_count, PROGRAM)
        values = values.to(out.dtype.element_ty)
        places = out + rows[:, None] * out_stride + cols[None, :]
        inside = (rows[:, None] < n) & (cols[None, :] < m)
        if ADD:
            values += tl.load(places, inside, 0.0)
        tl.store(places, values, inside)


@triton.jit
def overlap_rows(
    starts: tl.tensor, features: tl.tensor, values: tl.tensor,
    list_starts: tl.tensor, list_centers: tl.tensor, list_values: tl.tensor,
    out: tl.tensor, n_centers: tl.tensor, CITYBLOCK: tl.constexpr, BN: tl.constexpr,
) -> None:  # fmt: skip
    """Add to out[i, j] a term for each feature that sparse row i shares with centre j.

    The rows are a CSR matrix, and so are the lists, for each feature, of the centres that have it.
    """
    row = tl.program_id(0).to(tl.int64)
    out += row * n_centers
    for entry in range(tl.load(starts + row), tl.load(starts + row + 1)):
        feature, x = tl.load(features + entry), tl.load(values + entry)
        stop = tl.load(list_starts + feature + 1)
        for first in range(tl.load(list_starts + feature), stop, BN):
            places = first + tl.arange(0, BN)
            inside = places < stop
            z = tl.load(list_values + places, inside, 0.0)
            term = tl.abs(x - z) - tl.abs(x) - tl.abs(z) if CITYBLOCK else x * z
            tl.atomic_add(out + tl.load(list_centers + places, inside, 0), term, inside, sem="relaxed")
