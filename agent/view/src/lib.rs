//! Shows spans in the terminal and as a page.
