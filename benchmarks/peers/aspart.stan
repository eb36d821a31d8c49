// The joint aspart model, for four profiles a subject. Group effects are integrated out, which suits NUTS best.
data {
  int N; int S; int M; int L;  // profiles, constant-rate segments, samples, variance components
  array[N + 1] int first_segment; array[N + 1] int first_sample;
  vector[S] dt; vector[S] rate; array[M] int at;  // a sample ends segment `at` of its profile
  vector[M] y; vector[M] since_end; vector[N] gain;
  array[L] matrix[4, 4] pattern;  // each component's covariance within a subject
  array[4] int<lower=0, upper=1> noncentred;
  vector[4] centre; vector[4] width;  // these only rescale the sampler's coordinates
}
transformed data { int G = N %/% 4; vector[4] intercept_sd = [100, 100, 1000, 1000]'; }
parameters {
  vector[4] intercept_raw; matrix<lower=0>[4, L] sigma_raw; matrix[N, 4] raw;
  vector<lower=0, upper=100>[N] kappa; vector<lower=0, upper=1>[N] lambda;
}
transformed parameters {
  vector[4] intercept = centre + width .* intercept_raw;
  matrix[4, L] sigma = diag_pre_multiply(width, sigma_raw);
}
model {
  matrix[N, 4] z; vector[M] mu; vector[M] s;
  for (p in 1:4) {
    matrix[4, 4] C = rep_matrix(0, 4, 4);
    for (k in 1:L) C += square(sigma[p, k]) * pattern[k];
    matrix[4, 4] R = cholesky_decompose(C);
    if (noncentred[p]) {
      z[, p] = intercept[p] + to_vector(R * to_matrix(raw[, p], 4, G));
      target += -0.5 * dot_self(raw[, p]);
    } else {
      z[, p] = centre[p] + width[p] * raw[, p];
      target += -0.5 * dot_self(to_vector(mdivide_left_tri_low(R, to_matrix(z[, p] - intercept[p], 4, G))))
                - G * sum(log(diagonal(R)));
    }
  }
  for (i in 1:N) {
    int a = first_segment[i]; int n = first_segment[i + 1] - a; int c = first_sample[i] + 1; int d = first_sample[i + 1];
    vector[n] u = dt[a + 1:a + n] * exp(-z[i, 1]); vector[n] e = exp(-u); vector[n] f;
    real f1 = 0; real f2 = 0;
    for (j in 1:n) {
      real r = rate[a + j]; real g = f1 - r;
      f2 = fma(e[j], fma(g, u[j], f2 - r), r); f1 = fma(e[j], g, r); f[j] = f2;
    }
    mu[c:d] = f[at[c:d]] * (gain[i] * exp(-z[i, 2])) + z[i, 3] * since_end[c:d] + z[i, 4];
    s[c:d] = sqrt(square(kappa[i]) + square(lambda[i] * mu[c:d]));
  }
  intercept ~ normal(0, intercept_sd);
  y ~ normal(mu, s);
}
