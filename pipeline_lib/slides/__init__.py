"""Reading slides, finding tissue and laying the patch grid."""
