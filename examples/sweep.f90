! A region for each phase, and counters around the whole.
!
!     gfortran $(pkg-config --variable=fortran libhpcd) sweep.f90 $(pkg-config --libs libhpcd) -o sweep
!     hpcctl run -- ./sweep
program sweep
  use, intrinsic :: iso_fortran_env, only: error_unit, real64
  use hpcd
  implicit none

  type(hpcd_counters) :: counters
  type(hpcd_value) :: values(3)
  type(hpcd_region_totals) :: totals
  real(real64), save :: cells(1000000) = 0
  integer :: i, pass, stat

  call hpcd_counters_open('page-faults,instructions,cycles', counters, stat=stat)
  if (stat < 0) write (error_unit, '(2a)') 'going on without counters: ', hpcd_last_error()

  call hpcd_region_begin('solve')
  cells(1) = 1
  do pass = 1, 10
    call hpcd_region_begin('sweep')
    do i = 2, size(cells) - 1
      cells(i) = (cells(i - 1) + cells(i + 1) + 1) / 2
    end do
    call hpcd_region_end('sweep')
  end do
  call hpcd_region_end('solve')

  call hpcd_counters_read(counters, values)
  do i = 1, hpcd_counters_size(counters)
    if (values(i)%coverage > 0) then
      print '(2a, i0)', hpcd_counters_name(counters, i), ': ', values(i)%scaled
    else
      print '(2a)', hpcd_counters_name(counters, i), ': unknown'
    end if
  end do
  call hpcd_counters_close(counters)

  call hpcd_region_read('sweep', totals)
  print '(a, i0, a, i0, a)', 'sweep: ', totals%calls, ' calls, ', totals%wall_ns, ' ns'
end program
