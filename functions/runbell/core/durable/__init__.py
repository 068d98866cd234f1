"""The waits of a durable run: sleeps, events, questions and maps. Its steps are in `runs.journal`."""
