// One compartment at steady state (cl, v, ka), with allometry, a renal effect on cl, and one ka for everyone.
data {
  int N; int M; array[M] int unit; vector[M] t; vector[M] y; vector[N] dose; real interval;
  vector[N] size; vector[N] renal; vector[3] centre;
}
parameters {
  vector<offset=centre, multiplier=0.1>[3] intercept; matrix<lower=0>[2, 1] sigma; real<multiplier=0.1> effect;
  vector[N] cl; vector[N] raw; real<lower=0> lambda;
}
model {
  vector[N] log_v = intercept[2] + size + sigma[2, 1] * raw; real ka = exp(intercept[3]);
  vector[N] k = exp(centre[1] + 0.3 * cl + 0.75 * size - log_v); vector[N] gain = ka * dose ./ (exp(log_v) .* (ka - k));
  vector[M] mu = gain[unit] .* (exp(-k[unit] .* t) ./ (1 - exp(-interval * k))[unit] - exp(-ka * t) / (1 - exp(-interval * ka)));
  intercept ~ normal(centre, 1.5); to_vector(sigma) ~ std_normal(); effect ~ normal(0, 2); lambda ~ normal(0, 0.5);
  target += normal_lupdf(centre[1] + 0.3 * cl | intercept[1] + effect * renal, sigma[1, 1]); raw ~ std_normal();
  y ~ normal(mu, lambda * mu);
}
