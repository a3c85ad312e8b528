! Uses all of the Fortran module, and prints what came of it. Its argument counts calls of getppid().
program checks
  use, intrinsic :: iso_c_binding, only: c_int
  use hpcd
  implicit none

  interface
    integer(c_int) function getppid() bind(c)
      import
    end function
  end interface

  character(100) :: event, padded = 'outer'
  type(hpcd_counters) :: counters
  type(hpcd_value) :: before(2), after(2), between
  type(hpcd_region_totals) :: totals
  integer :: i, light, stat

  call get_command_argument(1, event)
  call hpcd_region_events(event)
  call hpcd_region_define('light', light, HPCD_WALL_ONLY)
  do i = 1, 3
    call hpcd_region_begin(padded)
    call hpcd_region_enter(light)
    call work(100)
    call hpcd_region_leave(light)
    call hpcd_region_end('outer')
    call work(7)
  end do
  call hpcd_region_read('outer', totals, HPCD_THIS_THREAD)
  print *, totals%calls, totals%open, totals%has_cpu, totals%n_events, totals%counts(1)%scaled
  print *, hpcd_region_event_name(1) == event, len(hpcd_region_event_name(2))
  call hpcd_region_read('light', totals)
  print *, totals%calls, totals%has_cpu, totals%wall_ns > 0
  print *, totals%threads, totals%max_wall_ns == totals%wall_ns, len(hpcd_region_event_unavailable(1))
  print *, hpcd_region_name(light), ' ', hpcd_region_name(1), len(hpcd_region_name(2))
  call hpcd_region_end('outer', stat)
  print *, stat < 0, index(hpcd_last_error(), 'outer') > 0
  call hpcd_region_connect(stat)
  print *, stat < 0, index(hpcd_last_error(), 'hpcd') > 0

  call hpcd_counters_open(trim(event)//',cs', counters, HPCD_DISABLED + HPCD_GROUP)
  call hpcd_counters_read(counters, before)
  call work(5)
  call hpcd_counters_enable(counters)
  call work(1000)
  call hpcd_counters_disable(counters)
  call work(5)
  call hpcd_counters_read(counters, after)
  between = hpcd_value_between(before(1), after(1))
  print *, between%scaled, nint(between%coverage)
  print *, hpcd_counters_name(counters, 2), len(hpcd_counters_unavailable(counters, 2))
  call hpcd_counters_read(counters, after(1:1), stat)
  print *, stat
  print *, hpcd_counters_access(counters)
  call hpcd_counters_close(counters)
  call hpcd_counters_read(counters, after, stat)
  print *, stat, hpcd_last_error_name()

contains

  subroutine work(n)
    integer, intent(in) :: n
    integer :: turn
    do turn = 1, n
      if (getppid() < 0) error stop
    end do
  end subroutine

end program
