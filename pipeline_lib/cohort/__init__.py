"""Patient groups and their survival. Tables in, tables out."""
