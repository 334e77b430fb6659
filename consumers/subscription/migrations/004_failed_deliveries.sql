-- A run of attempts that holds a failure is kept for longer than the successes after it.
ALTER TABLE subscription_deliveries ADD COLUMN has_failure INTEGER NOT NULL DEFAULT 0;
