# Runs Mclust on a CSV table. Prints its seconds, size, family and BIC, and then each row's label.
suppressMessages(library(mclust))
invisible(Mclust(iris[, 1:4], G = 1:2, verbose = FALSE))  # loads the package's code
X <- as.matrix(read.csv(commandArgs(TRUE)[1], header = FALSE))
start <- Sys.time()
fit <- Mclust(X, verbose = FALSE)
seconds <- as.numeric(Sys.time() - start, units = "secs")
cat(seconds, fit$G, fit$modelName, sprintf("%.4f", -fit$bic), fit$classification, "\n")
