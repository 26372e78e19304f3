//! Operators on graphs, for DGL. A graph is a CSR matrix: row `u` holds the number of each edge from `u`, in the column
//! of the vertex that it leads to.

use std::collections::HashMap;

use super::csr;
use super::rows::Selection;
use crate::prelude::*;

/// The checked parts of a graph, which is square.
pub(super) fn graph(x: &Tensor) -> Result<&Sparse> {
    let parts = csr(x, "the graph")?;
    ensure!(x.shape()[0] == x.shape()[1], "the graph has shape {}, but needs to be square", Tuple(x.shape()));
    Ok(parts)
}

/// The numbers in a vector, each of which has to be one of `count` vertices.
pub(super) fn vertices(list: &Tensor, count: usize) -> Result<Vec<usize>> {
    list.dims::<1>("a list of vertices")?;
    let vertex = |id: i64| {
        let known = usize::try_from(id).ok().filter(|&vertex| vertex < count);
        known.ok_or_else(|| invalid!("there is no vertex {id} in a graph of {count}"))
    };
    let mut vertices = fallible::with_capacity(list.size())?;
    for id in list.to_vec()? {
        vertices.push(vertex(id)?);
    }
    Ok(vertices)
}

/// The edges of some rows that lead to these vertices, which are numbered anew by their position.
fn edges_to(parts: &Sparse, rows: impl Iterator<Item = usize>, vertices: &[usize]) -> Result<Selection> {
    let mut positions = HashMap::new();
    fallible::reserve_entries(&mut positions, vertices.len())?;
    positions.extend(vertices.iter().map(|&vertex| vertex as i64).zip(0..));
    let columns = parts.index_list();
    let edge = |at: usize| Some((*positions.get(&columns[at])?, at));
    Selection::new(rows.map(|row| parts.row(row).filter_map(edge)))
}

/// Square matrices with new numbers for the edges; then, if asked for, the same with the old numbers.
fn renumbered(graphs: &[(&Sparse, Selection, usize)], with_old: bool) -> Result<Outputs> {
    let new = graphs.iter().map(|(source, edges, len)| edges.numbered(source.values.dtype(), [*len; 2]));
    let old = graphs.iter().map(|(source, edges, len)| edges.matrix(source, [*len; 2]));
    if with_old { new.chain(old).collect() } else { new.collect() }
}

/// The number of the edge from each `u` to the matching `v`, or -1 where there is none.
#[derive(Attrs)]
#[op("_contrib_edge_id", inputs(data, u(dtype = Any), v(dtype = Any)))]
struct EdgeId {}

impl Operator for EdgeId {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let parts = csr(&args[0], "data")?;
        let from = vertices(&args[1], parts.shape[0])?;
        let to = vertices(&args[2], parts.shape[1])?;
        let columns = parts.index_list();
        let sorted = parts.check()?;
        let find = |(from, to): (usize, usize)| {
            let row = parts.row(from);
            let to = to as i64;
            let own = &columns[row.clone()];
            let at = if sorted { own.binary_search(&to).ok() } else { own.iter().position(|&column| column == to) };
            at.map_or(-1, |at| (row.start + at) as i64)
        };
        let places = Tensor::vector(&fallible::collect(from.into_iter().zip(to).map(find))?)?;
        if columns.is_empty() {
            return Ok(places.cast(args[0].dtype())?.into());
        }
        let ids = parts.values.take(0, &places, Bounds::Clip)?;
        Ok(ids.zip(&places, |id, place| place.lt(0_i64).select(place, id))?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.same([1, 2])
    }

    fn is_opaque(&self) -> bool {
        true
    }
}

/// A `float32` CSR matrix with a one for each edge of a graph.
#[derive(Attrs)]
#[op("_contrib_dgl_adjacency", inputs(data), output_types = [Fixed(DType::F32)])]
struct Adjacency {}

impl Operator for Adjacency {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let parts = csr(&args[0], "data")?;
        Ok(parts.with_values(&Tensor::full(DType::F32, parts.values.shape(), 1_i64)?)?.into())
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        facts.all_same()
    }

    fn is_opaque(&self) -> bool {
        true
    }
}

/// For each rising list of vertices, the graph of those and the edges between them, all numbered anew from 0.
#[derive(Attrs)]
#[op(
    "_contrib_dgl_subgraph",
    inputs(graph, varray(count = self.lists(), dtype = Any)),
    outputs = self.lists() * (1 + usize::from(self.return_mapping))
)]
struct Subgraph {
    /// The number of inputs.
    num_args: usize,
    /// Go on to give the same graphs with the old numbers of their edges.
    return_mapping: bool,
}

impl Subgraph {
    fn lists(&self) -> usize {
        self.num_args.max(2) - 1
    }
}

impl Operator for Subgraph {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let parts = graph(&args[0])?;
        let induce = |list: &Tensor| {
            let vertices = vertices(list, parts.shape[0])?;
            ensure!(vertices.is_sorted_by(|a, b| a < b), "the vertices of a subgraph must rise, with none repeated");
            Ok((parts, edges_to(parts, vertices.iter().copied(), &vertices)?, vertices.len()))
        };
        renumbered(&args[1..].iter().map(induce).collect::<Result<Vec<_>>>()?, self.return_mapping)
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        (0..self.outputs()).try_for_each(|at| facts.produce(at, [facts.input(1 + at % self.lists()).dim(0); 2]))
    }

    fn is_opaque(&self) -> bool {
        true
    }
}

/// Removes the unused rows and columns from graphs that a neighbour sampler made, and numbers their edges anew from 0.
/// The inputs are the graphs, and then the list of vertices of each.
#[derive(Attrs)]
#[op(
    "_contrib_dgl_graph_compact",
    inputs(graph_data(count = self.num_args)),
    outputs = self.graph_sizes.len() * (1 + usize::from(self.return_mapping))
)]
struct Compact {
    /// The number of inputs.
    num_args: usize,
    /// Go on to give the same graphs with the old numbers of their edges.
    return_mapping: bool,
    /// The number of vertices in each graph.
    graph_sizes: Dims,
}

impl Operator for Compact {
    fn lower(&self, args: &Args) -> Result<Outputs> {
        let (graphs, lists) = args.split_at(self.graph_sizes.len());
        let mut compacted = Vec::new();
        for ((graph, list), &len) in graphs.iter().zip(lists).zip(&self.graph_sizes) {
            let parts = csr(graph, "the graph")?;
            let [room] = list.dims("a list of vertices")?;
            ensure!(len < room && len <= parts.shape[0], "graph_sizes has {len}, but the sample has fewer vertices");
            let counted = list.narrow(0, room - 1, 1)?.item::<i64>()?;
            ensure!(counted == len as i64, "graph_sizes has {len}, but the list of vertices ends with {counted}");
            compacted.push((
                parts,
                edges_to(parts, 0..len, &vertices(&list.narrow(0, 0, len)?, parts.shape[1])?)?,
                len,
            ));
        }
        renumbered(&compacted, self.return_mapping)
    }

    fn infer(&self, facts: &mut Facts) -> Result {
        let inputs = self.num_args;
        let sizes = self.graph_sizes.len();
        ensure!(
            sizes > 0 && inputs == 2 * sizes,
            "each of the {sizes} graph_sizes needs two inputs, not {inputs} in all"
        );
        (0..self.outputs()).try_for_each(|at| facts.produce(at, [self.graph_sizes[at % sizes]; 2]))
    }

    fn is_opaque(&self) -> bool {
        true
    }
}
