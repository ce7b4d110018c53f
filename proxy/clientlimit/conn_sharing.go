package clientlimit

// This file shares a ConnLimiter's counts between generations during an upgrade. See [Sharing].

// connCount is one client's entry in Report.Conns.
type connCount struct {
	Client        clientKey
	OpenCount     uint32
	ReleasedCount uint32 // connections that have closed or moved since the previous report
}

// olderConns counts the connections that older generations have reported. ConnLimiter.mu guards it.
type olderConns struct {
	countsByGeneration map[string]map[clientKey]int
	// adoptedCounts counts the connections that this generation has adopted and that an older
	// generation's last report still includes. Without adoptedCounts, those connections would be
	// counted twice.
	adoptedCounts map[clientKey]int
}

// getCount returns zero if o is nil.
func (o *olderConns) getCount(key clientKey) (count int) {
	if o == nil {
		return 0
	}
	for _, counts := range o.countsByGeneration {
		count += counts[key]
	}
	return max(count-o.adoptedCounts[key], 0)
}

// listAll returns every client's count, and starts to record changes in log.
func (l *ConnLimiter) listAll(log *changeLog) []connCount {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unreported = log
	counts := make([]connCount, 0, len(l.connCounts))
	for key, count := range l.connCounts {
		counts = append(counts, connCount{Client: key, OpenCount: uint32(count)})
	}
	return counts
}

// takeChanges returns the counts that have changed since the last call, or since listAll.
func (l *ConnLimiter) takeChanges() (counts []connCount) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key, releasedCount := range l.unreported.take() {
		counts = append(counts, connCount{key, uint32(l.connCounts[key]), releasedCount})
	}
	return counts
}

// applyReport stores another generation's counts. If isComplete is set, they replace all earlier
// counts from that generation.
func (l *ConnLimiter) applyReport(generationName string, counts []connCount, isComplete bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.older == nil {
		l.older = &olderConns{map[string]map[clientKey]int{}, map[clientKey]int{}}
	}
	o := l.older
	if isComplete || o.countsByGeneration[generationName] == nil {
		o.countsByGeneration[generationName] = make(map[clientKey]int, len(counts))
	}
	for _, c := range counts {
		setCount(o.countsByGeneration[generationName], c.Client, int(c.OpenCount))
		setCount(o.adoptedCounts, c.Client, o.adoptedCounts[c.Client]-int(c.ReleasedCount))
	}
}

func (l *ConnLimiter) removeGeneration(generationName string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.older == nil {
		return
	}
	if delete(l.older.countsByGeneration, generationName); len(l.older.countsByGeneration) == 0 {
		l.older = nil
	}
}

// stopSharing forgets the other generations, and stops recording changes.
func (l *ConnLimiter) stopSharing() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.older, l.unreported = nil, nil
}
