// One oral dose with saturable elimination (vmax, km, v, ka), two occasions a subject, and a log-normal error per unit.
// The depot has a closed form and the subject effects are integrated out.
functions {
  vector slope(real t, vector c, real most, real km, real input, real ka) {
    return [input * exp(-ka * t) - most * c[1] / (km + c[1])]';
  }
}
data {
  int N; int T; int L; int K;  // units, samples in each, variance components, covariates of v
  array[T] real times; array[N] vector[T] y; vector[N] dose; matrix[N, K] x; vector[4] centre;
}
parameters {
  vector<offset=centre, multiplier=0.1>[4] intercept; matrix<lower=0>[4, L] sigma; vector[K] effect;
  matrix[N, 4] raw; vector<lower=0, upper=1>[N] error;
}
model {
  matrix[N, 4] z = rep_matrix(centre', N) + 0.1 * raw;
  for (p in 1:4) {
    vector[N] r = z[, p] - intercept[p];
    if (p == 3 && K) r -= x * effect;
    matrix[2, N %/% 2] pair = to_matrix(r, 2, N %/% 2);
    target += normal_lupdf((pair[1] - pair[2]) / sqrt2() | 0, sigma[p, L]);
    target += normal_lupdf((pair[1] + pair[2]) / sqrt2() | 0, L == 1 ? sigma[p, 1] : hypot(sqrt2() * sigma[p, 1], sigma[p, L]));
  }
  for (i in 1:N) {
    real ka = exp(z[i, 4]);
    array[T] vector[1] c = ode_rk45_tol(slope, [0]', 0, times, 1e-5, 1e-5, 2000,
                                        exp(z[i, 1] - z[i, 3]), exp(z[i, 2]), dose[i] * ka * exp(-z[i, 3]), ka);
    log(y[i]) ~ normal(log(to_vector(c[, 1])), error[i]);
  }
  intercept ~ normal(0, 10); to_vector(sigma) ~ std_normal(); effect ~ normal(0, 10);
}
