# Prints mclust.csv: what EM reaches from the classes of each CSV file named on the command line.
# A file has no header, and its first column is the class.
suppressMessages(library(mclust))
cat("table,family,n_parameters,log_likelihood\n")
for (path in commandArgs(TRUE)) {
  table <- read.csv(path, header = FALSE)
  X <- as.matrix(table[, -1])
  for (family in mclust.options("emModelNames")) {
    fit <- me(X, family, unmap(table[, 1]), control = emControl(tol = c(1e-10, 1e-10)))
    count <- nMclustParams(family, ncol(X), length(unique(table[, 1])))
    name <- tools::file_path_sans_ext(basename(path))
    cat(sprintf("%s,%s,%d,%.6f\n", name, family, count, fit$loglik))
  }
}
