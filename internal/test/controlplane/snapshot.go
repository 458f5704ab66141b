package controlplane

import (
	"context"
	"os"
)

// Snapshot keeps a copy of etcd's data, as a snapshot of its disk would. It replaces any earlier one.
func (c *ControlPlane) Snapshot() error {
	if err := os.RemoveAll(c.file("snapshot")); err != nil {
		return err
	}
	c.Etcd.Pause()
	defer c.Etcd.Resume()
	return os.CopyFS(c.file("snapshot"), os.DirFS(c.file("etcd")))
}

// Restore starts etcd and the API server again from the snapshot, which cannot be restored twice.
// The revision is not bumped, so resourceVersions go back to where they were.
func (c *ControlPlane) Restore(ctx context.Context) error {
	c.APIServer.Kill()
	c.Etcd.Kill()
	if err := os.RemoveAll(c.file("etcd")); err != nil {
		return err
	}
	if err := os.Rename(c.file("snapshot"), c.file("etcd")); err != nil {
		return err
	}
	if err := c.Etcd.Start(); err != nil {
		return err
	}
	return c.StartAPIServer(ctx)
}
