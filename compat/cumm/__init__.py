"""The little of cumm that spconv's voxelizers need."""
