/* The CPU time of cgroups that were to be discovered as jobs, and that nothing counted. */
#pragma once
