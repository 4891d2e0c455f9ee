//! What the command line cannot show: the managed layer, reloads, and the matcher's properties.

mod layers;
mod matching;
