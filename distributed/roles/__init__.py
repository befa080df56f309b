"""The loops of the servers, collector, learner and evaluator, free of algorithm branches."""
