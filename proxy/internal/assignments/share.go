package assignments

// Share returns how many roots this shard has, and how many there are in all. It looks at every root.
func (t *Tracker) Share() (ours, all int) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, r := range t.roots {
		if r.shard.Value() == t.shard {
			ours++
		}
	}
	return ours, len(t.roots)
}
