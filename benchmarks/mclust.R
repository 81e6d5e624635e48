# Reads the path of a table from each line of input, and prints the seconds that a search took.
suppressMessages(library(mclust))
input <- file("stdin", "r")
while (length(path <- readLines(input, 1))) {
  X <- as.matrix(read.csv(path, header = FALSE))
  models <- if (ncol(X) == 1) c("E", "V") else c("VVV", "EEE", "VVI", "VII")
  start <- Sys.time()
  Mclust(X, G = 1:9, modelNames = models, verbose = FALSE)
  cat(as.numeric(Sys.time() - start, units = "secs"), "\n")
  flush(stdout())
}
