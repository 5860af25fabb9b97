//! Strips Python's probes.

use anyhow::Result;
use ruff_python_ast::comparable::ComparableStmt;
use ruff_python_ast::visitor::transformer::{Transformer, walk_expr};
use ruff_python_ast::{Expr, ExprCall, Stmt, StmtWith, Suite};

use crate::syntax::python::dotted_name::dotted;
use crate::syntax::python::parse;

const IS_COMPILING: &str = "_prefill_trace.compiler.is_compiling";

pub(super) fn differs_only_by_probes(on: &str, base: &str) -> Result<bool> {
    let mut on = parse::module(on)?.into_suite();
    let base = parse::module(base)?.into_suite();
    strip_block(&mut on);
    Ok(on.iter().map(ComparableStmt::from).eq(base.iter().map(ComparableStmt::from)))
}

/// The call, if it is to one of these functions of the runtime.
fn probe_call<'a>(expr: &'a Expr, functions: &[&str]) -> Option<&'a ExprCall> {
    let call = expr.as_call_expr()?;
    let function = call.func.as_attribute_expr()?;
    let is_runtime = function.value.as_name_expr()?.id == "_prefill_trace";
    (is_runtime && functions.contains(&function.attr.as_str())).then_some(call)
}

/// Whether it is made of nothing but calls to the runtime. Older trees have `span` where newer ones have `probe`.
fn is_probe_manager(expr: &Expr) -> bool {
    const FUNCTIONS: [&str; 8] =
        ["span", "probe", "idle", "compiled_away", "chunk", "execution", "watch", "graph"];
    match expr {
        Expr::If(choice) => {
            let asked = choice.test.as_call_expr().filter(|call| call.arguments.is_empty());
            asked.and_then(|call| dotted(&call.func)).is_some_and(|name| name == IS_COMPILING)
                && is_probe_manager(&choice.body)
                && is_probe_manager(&choice.orelse)
        }
        Expr::BoolOp(either) => either.values.iter().all(is_probe_manager),
        _ => probe_call(expr, &FUNCTIONS).is_some(),
    }
}

fn is_probe_with(with: &StmtWith) -> bool {
    let [only] = &with.items[..] else { return false };
    is_probe_manager(&only.context_expr) && !with.is_async && only.optional_vars.is_none()
}

fn is_probe_statement(statement: &Stmt) -> bool {
    match statement {
        Stmt::Import(import) => matches!(&import.names[..], [only] if &only.name == "prefill_trace._probes"),
        Stmt::Expr(only) => {
            probe_call(&only.value, &["overlay", "begin", "noted", "request", "engine"]).is_some()
        }
        _ => false,
    }
}

fn strip_block(block: &mut Suite) {
    for mut statement in std::mem::take(block) {
        for inner in inner_blocks(&mut statement) {
            strip_block(inner);
        }
        match statement {
            Stmt::With(with) if is_probe_with(&with) => block.extend(with.body),
            _ if is_probe_statement(&statement) => {}
            _ => {
                Unwrap.visit_stmt(&mut statement);
                block.push(statement);
            }
        }
    }
}

fn inner_blocks(statement: &mut Stmt) -> Vec<&mut Suite> {
    match statement {
        Stmt::FunctionDef(function) => vec![&mut function.body],
        Stmt::ClassDef(class) => vec![&mut class.body],
        Stmt::With(with) => vec![&mut with.body],
        Stmt::For(each) => vec![&mut each.body, &mut each.orelse],
        Stmt::While(repeat) => vec![&mut repeat.body, &mut repeat.orelse],
        Stmt::Match(choice) => choice.cases.iter_mut().map(|case| &mut case.body).collect(),
        Stmt::If(choice) => choice
            .elif_else_clauses
            .iter_mut()
            .map(|clause| &mut clause.body)
            .chain([&mut choice.body])
            .collect(),
        Stmt::Try(attempt) => {
            let handlers = attempt
                .handlers
                .iter_mut()
                .filter_map(|handler| Some(&mut handler.as_except_handler_mut()?.body));
            handlers.chain([&mut attempt.body, &mut attempt.orelse, &mut attempt.finalbody]).collect()
        }
        _ => Vec::new(),
    }
}

/// Unwraps a statement's own expressions.
struct Unwrap;

impl Transformer for Unwrap {
    fn visit_body(&self, _: &mut [Stmt]) {}

    fn visit_expr(&self, expr: &mut Expr) {
        while let Some(wrapped) =
            probe_call(expr, &["timed", "noted"]).and_then(|call| call.arguments.args.first())
        {
            *expr = wrapped.clone();
        }
        walk_expr(self, expr);
    }
}
