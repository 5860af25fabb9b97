//! Random sources, from fixed seeds: every probe goes in, the result parses, and taking the probes
//! out gives the source back.

use fastrand::Rng;

use crate::*;

fn python_block(random: &mut Rng, indent: &str, depth: usize, functions: &mut usize) -> String {
    let simple = [
        "x = f(x)",
        "return f('é', x)",
        "pass  # f(",
        "x = '''a\n b'''",
        "y = (f(1),\n2)",
        "x = 1 + \\\n f(2)",
        "a(); f(x)",
        "'text'",
    ];
    let statement = |_| {
        let is_function = depth == 0 || random.bool();
        if depth > 0 && (depth > 3 || random.u8(..3) > 0) {
            return format!(
                "{indent}{}\n{}",
                random.choice(simple).unwrap(),
                ["", "\n", "# note\n"][random.usize(..3)]
            );
        }
        *functions += usize::from(is_function);
        let head = match is_function {
            true => {
                format!("{}def g{functions}(x):", ["", "async ", &format!("@d\n{indent}")][random.usize(..3)])
            }
            false => random.choice(["if f(x):", "while x:", "with x as y:"]).unwrap().into(),
        };
        let body = match random.u8(..4) {
            0 => " x = f(x); return x\n".into(),
            _ => {
                let deeper = indent.to_owned() + random.choice([" ", "    ", "\t"]).unwrap();
                format!("\n{}{deeper}x = 0\n", python_block(random, &deeper, depth + 1, functions))
            }
        };
        format!("{indent}{head}{body}")
    };
    (0..3).map(statement).collect()
}

fn rust_block(random: &mut Rng, depth: usize, functions: &mut usize) -> String {
    let simple = [
        "let x = f(x);",
        "f(\"é{\");",
        "/* fn f( */",
        "// é\n",
        "let _ = r#\"\n\"#;",
        "if x { return f(f(x)); }",
    ];
    let item = |_| {
        if depth > 0 && (depth > 3 || random.u8(..3) > 0) {
            return random.choice(simple).unwrap().to_owned();
        }
        *functions += 1;
        let before = random.choice(["", "pub ", "#[inline]\n", "/// é\n", "async ", "unsafe "]).unwrap();
        let number = *functions;
        let space = random.choice(["", " ", "\n", "\n\t"]).unwrap();
        format!(
            "{before}fn g{number}(x: u8) -> u8{space}{{{space}{} f(x){space}}}{space}",
            rust_block(random, depth + 1, functions)
        )
    };
    (0..3).map(item).collect()
}

#[test]
fn stripping_the_probes_gives_back_every_byte() {
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let mut functions = 0;
        let is_python = seed % 2 == 0;
        let (file, code) = match is_python {
            true => ("engine/core.py", python_block(&mut random, "", 0, &mut functions)),
            false => ("src/lib.rs", rust_block(&mut random, 0, &mut functions)),
        };
        let code = ["", "\u{feff}"][random.usize(..2)].to_owned()
            + &code.replace('\n', ["\n", "\r\n"][random.usize(..2)]);
        let code = if random.bool() { code.trim_end() } else { &code };
        let probe = format!("[[probe]]\nfile = '{file}'\nfunction = '*'\n");
        let bench = Bench::python(
            "",
            &format!("{probe}phase = 'whole'\n{probe}phase = 'call'\ncall = 'f'\noptional = true\n"),
        );
        bench
            .write(&format!("src/{file}"), code)
            .write("src/Cargo.toml", "[package]\nname = 'engine'\nedition = '2024'\n");
        assert!(
            bench.run(&format!("{BUILD} --on")).code == 0,
            "{code}\n{}",
            bench.run(&format!("{BUILD} --on")).stderr
        );
        bench.succeed("verify out --source src");

        let edited = bench.read(&format!("out/{file}"));
        let probes = bench.manifest("out")["probes"].take();
        let whole = probes.as_array().unwrap().iter().filter(|probe| probe["phase"] == "whole").count();
        let opening = if is_python { "probe((\"whole\"" } else { "\"whole\"" };
        assert_eq!((whole, edited.matches(opening).count()), (functions, functions), "{edited}");
        let mut rest = edited.bytes();
        assert!(code.bytes().all(|byte| rest.any(|other| other == byte)), "{edited}");
    }
}
