// One oral dose with a lag, which inhibits the production of a response:
//   R' = r0 kout (1 - C / (C + ic50)) - kout R,  R(0) = r0
// This is linear in R, so R(t) is an integral over the past, taken here by Gauss-Legendre quadrature.
functions {
  vector concentration(vector since, vector gain, vector k, vector ka) { return gain .* (exp(-k .* since) - exp(-ka .* since)); }
}
data {
  int N; int M; int R; int Q; vector[N] dose; vector[7] centre;
  array[M] int unit; vector[M] t; vector[M] y;
  array[R] int response_unit; vector[R] response_t; vector[R] response;
  vector[Q] node; vector[Q] weight;  // on (0, 1)
  array[7] int<lower=0, upper=1> noncentred;
}
parameters {  // cl, v, ka, tlag, r0, kout, ic50
  vector<offset=centre, multiplier=0.1>[7] intercept; matrix<lower=0>[7, 1] sigma; matrix[N, 7] raw;
  real<lower=0, upper=5> kappa; real<lower=0, upper=1> lambda; real<lower=0, upper=50> kappa_response;
}
model {
  matrix[N, 7] theta;
  for (p in 1:7) {
    vector[N] z = noncentred[p] ? intercept[p] + sigma[p, 1] * raw[, p] : centre[p] + 0.1 * raw[, p];
    target += noncentred[p] ? std_normal_lupdf(raw[, p]) : normal_lupdf(z | intercept[p], sigma[p, 1]);
    theta[, p] = exp(z);
  }
  vector[N] k = theta[, 1] ./ theta[, 2]; vector[N] ka = theta[, 3]; vector[N] gain = dose .* ka ./ (theta[, 2] .* (ka - k));
  vector[M] mu = concentration(fdim(t, theta[unit, 4]), gain[unit], k[unit], ka[unit]);
  vector[R] span = fdim(response_t, theta[response_unit, 4]); vector[R] decay = theta[response_unit, 6] .* span;
  vector[R] own_gain = (gain ./ theta[, 7])[response_unit]; vector[R] own_k = k[response_unit]; vector[R] own_ka = ka[response_unit];
  vector[R] lost = rep_vector(0, R);
  for (q in 1:Q) {
    vector[R] c = concentration(node[q] * span, own_gain, own_k, own_ka);
    lost += weight[q] * c ./ (1 + c) .* exp((node[q] - 1) * decay);
  }
  intercept ~ normal(0, 10); to_vector(sigma) ~ std_normal();
  y ~ normal(mu, sqrt(square(kappa) + square(lambda * mu)));
  response ~ normal(theta[response_unit, 5] .* (1 - decay .* lost), kappa_response);
}
