//! Gathers the calls of chosen operators into subgraphs, each of which becomes one `_CachedOp` node.
//!
//! The nodes are sorted into stages, which are by turns those of other operators and those of the chosen ones. No node
//! reads from a later stage, so making one node of a whole stage cannot close a cycle.

use std::collections::BTreeMap;
use std::sync::Arc;

use remx_tensor::operator::Definition;
use remx_tensor::{Attrs, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Entry, Node, Symbol, nest};

/// Tells an output from all others of its graph.
fn key(entry: &Entry) -> (usize, usize) {
    (entry.node.id(), entry.output)
}

fn is_subgraph(stage: usize) -> bool {
    stage % 2 == 1
}

/// The earliest stage of its kind that each node can be in, by its id.
fn stages(nodes: &[Arc<Node>], chosen: &[&str]) -> FxHashMap<usize, usize> {
    let mut stages = FxHashMap::<usize, usize>::default();
    for node in nodes {
        let is_chosen = node.op.as_ref().is_some_and(|op| chosen.contains(&op.name()));
        let latest = node.inputs.iter().map(|input| stages[&input.node.id()]).max().unwrap_or(0);
        stages.insert(node.id(), if is_subgraph(latest) == is_chosen { latest } else { latest + 1 });
    }
    stages
}

impl Symbol {
    /// The same computation, with all the calls of these operators in as few subgraphs as its order allows.
    pub fn partition(&self, operators: &[&str]) -> Result<Self> {
        let chosen = operators.iter().map(|name| Ok(Definition::find(name)?.name)).collect::<Result<Vec<_>>>()?;
        let nodes = self.nodes();
        let stages = stages(&nodes, &chosen);
        let mut members = BTreeMap::<usize, Vec<&Arc<Node>>>::new();
        let mut read_outside: FxHashSet<_> = self.outputs.iter().map(key).collect();
        for node in &nodes {
            let stage = stages[&node.id()];
            members.entry(stage).or_default().push(node);
            read_outside.extend(node.inputs.iter().filter(|input| stages[&input.node.id()] != stage).map(key));
        }

        let mut made = FxHashMap::<(usize, usize), Entry>::default();
        let find = |made: &FxHashMap<(usize, usize), Entry>, entries: &[Entry]| -> Vec<Entry> {
            entries.iter().map(|entry| made[&key(entry)].clone()).collect()
        };
        for (stage, nodes) in members {
            if is_subgraph(stage) {
                let entries = nodes.into_iter().flat_map(Node::entries);
                let results = Self { outputs: entries.filter(|entry| read_outside.contains(&key(entry))).collect() };
                let (body, sources) = results.cut_where(|node| stages[&node.id()] == stage);
                let op = nest("_CachedOp", Attrs::default(), vec![body])?;
                let inputs = find(&made, &sources.outputs);
                let call = Node::new(format!("subgraph{}", stage / 2), Some(op), inputs, BTreeMap::new());
                made.extend(results.outputs.iter().map(key).zip(call.entries()));
            } else {
                for node in nodes {
                    let copies = node.copy(&node.name, find(&made, &node.inputs));
                    made.extend(node.entries().map(|entry| key(&entry)).zip(copies));
                }
            }
        }
        Ok(Self { outputs: find(&made, &self.outputs) })
    }
}
