"""One file of cases per topic. Every file here is found automatically."""
