//! Strips Rust's probes.

use anyhow::Result;
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Block, Expr, Pat, Path, Stmt};

use crate::syntax::rust::parse;

pub(super) fn differs_only_by_probes(on: &str, base: &str) -> Result<bool> {
    let stripped = parse::with_file(on, |mut file, _| {
        Strip.visit_file_mut(&mut file);
        Ok(file.into_token_stream().to_string())
    })?;
    parse::with_file(base, |file, _| Ok(file.into_token_stream().to_string() == stripped))
}

fn is_probe_path(path: &Path) -> bool {
    let mut module = path.segments.iter().zip(["trace_runtime", "__private", "overlay"]);
    path.segments.len() == 4 && module.all(|(part, name)| part.ident == name)
}

fn is_probe_variable(name: &syn::Ident) -> bool {
    name.to_string().starts_with("__prefill_trace_")
}

/// Whether the expression opens a probe, and does nothing else.
fn opens_probe(expr: &Expr) -> bool {
    match expr {
        Expr::Macro(call) => is_probe_path(&call.mac.path),
        Expr::MethodCall(call) => call.method == "expecting_finish" && opens_probe(&call.receiver),
        _ => false,
    }
}

fn is_probe_statement(statement: &Stmt) -> bool {
    match statement {
        Stmt::Macro(call) => is_probe_path(&call.mac.path),
        Stmt::Local(local) => {
            matches!(&local.pat, Pat::Ident(name) if is_probe_variable(&name.ident))
                && local.init.as_ref().is_some_and(|init| opens_probe(&init.expr))
        }
        Stmt::Expr(Expr::MethodCall(call), Some(_)) => {
            matches!(&*call.receiver, Expr::Path(name) if name.path.get_ident().is_some_and(is_probe_variable))
        }
        _ => false,
    }
}

struct Strip;

impl VisitMut for Strip {
    fn visit_attributes_mut(&mut self, attributes: &mut Vec<Attribute>) {
        attributes.retain(|attribute| !is_probe_path(attribute.path()));
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        block.stmts.retain(|statement| !is_probe_statement(statement));
        visit_mut::visit_block_mut(self, block);
    }

    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        while let Expr::MethodCall(call) = expr
            && call.method == "finish"
            && call.args.len() == 1
            && opens_probe(&call.receiver)
        {
            *expr = call.args[0].clone();
        }
        visit_mut::visit_expr_mut(self, expr);
    }
}
