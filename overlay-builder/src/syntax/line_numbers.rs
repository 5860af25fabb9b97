//! Turns byte offsets into line numbers, counted from 1.

pub(crate) struct LineNumbers {
    newline_offsets: Vec<usize>,
}

impl LineNumbers {
    pub(crate) fn new(text: &str) -> Self {
        Self { newline_offsets: text.match_indices('\n').map(|(offset, _)| offset).collect() }
    }

    pub(crate) fn at(&self, offset: usize) -> usize {
        self.newline_offsets.partition_point(|&newline| newline < offset) + 1
    }
}

#[cfg(test)]
mod tests {
    use super::LineNumbers;

    #[test]
    fn a_line_break_belongs_to_the_line_that_it_ends() {
        let lines = LineNumbers::new("ab\n\nc");
        assert_eq!([0, 2, 3, 4, 5].map(|offset| lines.at(offset)), [1, 1, 2, 3, 3]);
    }
}
