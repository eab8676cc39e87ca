# The coupling of a Lennard-Jones crystal's normal modes, checked against the energy itself:
#
#     julia lennard_jones.jl [CELLS [HOST_MEMORY]]
#
# For N atoms the third-order force constants and the coupling have (3 N)^3 elements each: 27 GB
# for five cells a side. Both are symmetric. So the constants are given as their nonzeros, and a sixth
# of the coupling is computed, into a mapped file. Masses, epsilon and sigma are 1.

using Einfold, LinearAlgebra, Mmap, Printf, Random

const LATTICE_CONSTANT = 1.55
const CUTOFF = 2.0  # three shells of neighbours
const STEP = 2e-3   # of the finite differences

"Of a periodic fcc crystal: each bond's vector, and a column with -1 and 1 at its two atoms."
function find_bonds(cells)
    basis = [[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]] ./ 2
    cube(range) = [[x, y, z] for x in range for y in range for z in range]
    atoms = [LATTICE_CONSTANT * (corner + site) for corner in cube(0:cells-1) for site in basis]
    vectors, incidence = Vector{Float64}[], Vector{Int}[]
    for image in cube(-2:2), j in eachindex(atoms), i in 1:j-1
        between = atoms[j] - atoms[i] + image * cells * LATTICE_CONSTANT
        norm(between) < CUTOFF || continue
        push!(vectors, between)
        push!(incidence, [(k == j) - (k == i) for k in eachindex(atoms)])
    end
    (vectors = stack(vectors), incidence = Float64.(stack(incidence)))
end

function energy(crystal, displacement)
    s = sum(abs2, crystal.vectors + reshape(displacement, 3, :) * crystal.incidence; dims = 1)
    sum(x -> 4 * (x^-6 - x^-3), s)
end

"The second and third derivatives of each bond's energy by its vector, through s = |d|^2."
function bond_derivatives(d)
    s = vec(sum(abs2, d; dims = 1))
    by_s = [map(x -> 4 * (-6x^-7 + 3x^-4), s), map(x -> 4 * (42x^-8 - 12x^-5), s),
            map(x -> 4 * (-336x^-9 + 60x^-6), s)]
    δ = Matrix(1.0I, 3, 3)
    second = einsum("p,ap,bp->abp", 4by_s[2], d, d)
    einsum!(second, "p,ab->abp", by_s[1], δ; alpha = 2, beta = 1)
    third = einsum("p,ap,bp,cp->abcp", 8by_s[3], d, d, d)
    for terms in ("ab,cp", "bc,ap", "ca,bp")
        einsum!(third, "p,$terms->abcp", by_s[2], δ, d; alpha = 4, beta = 1)
    end
    second, third
end

"Each bond gives a block to each of the eight triples of its two atoms."
function force_constants(incidence, third)
    indices, values = ntuple(_ -> Int[], 3), Float64[]
    for (bond, signs) in enumerate(eachcol(incidence))
        ends = findall(!iszero, signs)
        for atoms in Iterators.product(ends, ends, ends), axes in CartesianIndices((3, 3, 3))
            foreach(push!, indices, 3 .* (atoms .- 1) .+ Tuple(axes))
            push!(values, prod(atom -> signs[atom], atoms) * third[axes, bond])
        end
    end
    n = 3size(incidence, 1)
    Einfold.symmetric(Einfold.Sparse(indices, values, (n, n, n)), [(1, 2, 3)])
end

function packed_place(indices)
    k, j, i = sort(indices)
    binomial(i + 1, 3) + binomial(j, 2) + k
end

"The derivative of the energy along the columns of `directions`, by central differences."
function derivative_along(crystal, directions)
    order = size(directions, 2)
    corners = Iterators.product(fill((1, -1), order)...)
    sum(signs -> prod(signs) * energy(crystal, STEP * directions * collect(signs)), corners) /
    (2STEP)^order
end

relative_error(found, expected) = norm(found - expected, Inf) / norm(expected, Inf)

function main(cells, host_memory, folder)
    crystal = find_bonds(cells)
    bonds = crystal.incidence
    atoms = size(bonds, 1)
    n = 3atoms
    second, third = bond_derivatives(crystal.vectors)

    hessian = reshape(einsum("ip,jp,abp->aibj", bonds, bonds, second), n, n)
    squares, modes = eigh(hessian)
    # The first three modes move the whole crystal.
    @printf("%d atoms, frequencies from %.3f to %.3f\n", atoms, √squares[4], √squares[end])

    constants = force_constants(bonds, third)
    coupling = open(io -> mmap(io, Vector{Float64}, binomial(n + 2, 3)), joinpath(folder, "coupling.bin"), "w+")
    Einfold.with_options(; host_memory, scratch = folder) do
        packed = Einfold.Packed(coupling, (n, n, n), [(1, 2, 3)])
        einsum!(packed, "ijk,il,jm,kn->lmn", constants, modes, modes, modes)
    end
    used = Einfold.last_report()["peak_host_bytes"]
    @printf("%.1f MiB of coupling, computed in %.1f MiB\n", sizeof(coupling) / 2^20, used / 2^20)

    # Symmetry makes most entries vanish, so each pair of modes gets its strongest partner.
    chosen = rand(Xoshiro(0), 4:n, 8, 2)
    triples = [[argmax(k -> abs(coupling[packed_place([k, i, j])]), 1:n), i, j] for (i, j) in eachrow(chosen)]
    curvatures = [derivative_along(crystal, modes[:, [i, i]]) for i in chosen[:, 1]]
    @printf("curvature: relative error %.1e\n",
            relative_error(squares[chosen[:, 1]], curvatures))
    expected = [derivative_along(crystal, modes[:, triple]) for triple in triples]
    @printf("coupling: relative error %.1e\n",
            relative_error(coupling[packed_place.(triples)], expected))
end

mktempdir(folder -> main(parse(Int, get(ARGS, 1, "2")), get(ARGS, 2, "2MiB"), folder))
