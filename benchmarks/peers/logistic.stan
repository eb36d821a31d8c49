// A binary outcome, with a random start, a common slope, and a treatment effect on each.
data { int N; int M; array[M] int unit; vector[M] t; array[M] int y; vector[N] treated; }
transformed data { matrix[M, 3] x = append_col(append_col(t, treated[unit]), t .* treated[unit]); }
parameters { vector[2] intercept; matrix<lower=0>[1, 1] sigma; vector[2] effect; vector[N] raw; }
model {
  intercept ~ normal(0, 5); effect ~ normal(0, 2); to_vector(sigma) ~ normal(0, 5); raw ~ std_normal();
  y ~ bernoulli_logit_glm(x, (intercept[1] + sigma[1, 1] * raw)[unit], [intercept[2], effect[1], effect[2]]');
}
