//! Recognises functions that a compiler reads from their source or bytecode, and in which a probe
//! would be an error.

use std::collections::HashMap;

use ruff_python_ast::visitor::{Visitor, walk_expr, walk_stmt};
use ruff_python_ast::{Decorator, Expr, Stmt};

use super::dotted_name::dotted;

/// The ends of their dotted names. `.jit` covers Triton, Gluon, Numba, CuTe and TileLang.
const COMPILERS: [&str; 15] = [
    ".jit",
    ".njit",
    ".jit.script",
    ".jit.script_method",
    ".jit.script_if_tracing",
    ".jit._script_if_tracing",
    ".jit.export",
    ".jit.interface",
    ".prim_func",
    ".constexpr_function",
    ".cute.kernel",
    ".helion.kernel",
    ".warp.kernel",
    ".numba.vectorize",
    ".numba.guvectorize",
];

#[derive(Default)]
pub(super) struct Compilers {
    /// What each imported name stands for.
    imports: HashMap<String, String>,
    /// A name, and the compiler that it is passed to, as in `fast = torch.jit.script(slow)`.
    passed: HashMap<String, String>,
}

impl Compilers {
    pub(super) fn in_module(body: &[Stmt]) -> Self {
        let mut compilers = Self::default();
        compilers.visit_body(body);
        compilers
    }

    /// The compiler that reads the function or class of this name.
    pub(super) fn of(&self, name: &str, decorators: &[Decorator]) -> Option<String> {
        let decorating = decorators.iter().find_map(|decorator| self.compiler(&decorator.expression));
        decorating.or_else(|| self.passed.get(name).cloned())
    }

    fn compiler(&self, expr: &Expr) -> Option<String> {
        let written = dotted(expr)?.replace("()", "");
        let (first, rest) = written.split_at(written.find('.').unwrap_or(written.len()));
        let imported = self.imports.get(first).map_or(first, String::as_str);
        let full_name = format!("{imported}{rest}");
        let with_dot = format!(".{full_name}");
        COMPILERS.iter().any(|ending| with_dot.ends_with(ending)).then_some(full_name)
    }
}

impl Visitor<'_> for Compilers {
    fn visit_stmt(&mut self, statement: &Stmt) {
        let (module, names) = match statement {
            Stmt::Import(import) => (String::new(), &import.names),
            Stmt::ImportFrom(import) => {
                (import.module.as_ref().map_or(String::new(), |name| format!("{name}.")), &import.names)
            }
            _ => return walk_stmt(self, statement),
        };
        for alias in names {
            let local_name = alias.asname.as_ref().unwrap_or(&alias.name);
            self.imports.insert(local_name.to_string(), format!("{module}{}", alias.name));
        }
    }

    fn visit_expr(&mut self, expr: &Expr) {
        if let Expr::Call(call) = expr
            && let Some(Expr::Name(function)) = call.arguments.args.first()
            && let Some(compiler) = self.compiler(&call.func)
        {
            self.passed.insert(function.id.to_string(), compiler);
        }
        walk_expr(self, expr);
    }
}
