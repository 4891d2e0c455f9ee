//! A sealed network lab.
