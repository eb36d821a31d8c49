// Repeated intravenous boluses (cl, v), log weight as a covariate, and one proportional error for all units.
data {
  int N; int M; int K; array[M] int unit; vector[M] y; vector[N] log_weight;
  array[K] int sample; vector[K] amount; vector[K] since;  // one row for each sample and earlier dose
}
transformed data { array[K] int owner = unit[sample]; vector[2] centre = [-5, 0]'; }
parameters {
  vector<offset=centre>[2] intercept; vector[2] slope; matrix<lower=0, upper=10>[2, 1] sigma; matrix[N, 2] e;
  real<lower=0, upper=1> lambda;
}
model {
  vector[N] cl = intercept[1] + slope[1] * log_weight + sigma[1, 1] * e[, 1];
  vector[N] v = intercept[2] + slope[2] * log_weight + sigma[2, 1] * e[, 2];
  vector[K] part = amount .* exp(-v[owner] - exp(cl - v)[owner] .* since);
  vector[M] mu = rep_vector(0, M);
  for (k in 1:K) mu[sample[k]] += part[k];
  intercept ~ normal(0, 100); slope ~ normal(0, 10); to_vector(e) ~ std_normal();
  y ~ normal(mu, lambda * mu);
}
