//! Spells an expression as recipes do, without the insides of brackets: `self.graphs[].replay`.

use ruff_python_ast::Expr;

pub(crate) fn dotted(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Name(name) => Some(name.id.to_string()),
        Expr::Attribute(attribute) => {
            Some(format!("{}.{}", dotted(&attribute.value).unwrap_or("()".into()), attribute.attr))
        }
        Expr::Call(call) => Some(dotted(&call.func)? + "()"),
        Expr::Subscript(subscript) => Some(dotted(&subscript.value)? + "[]"),
        _ => None,
    }
}
